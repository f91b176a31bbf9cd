"""Where JAX computes: devices, hosts and compiling."""
