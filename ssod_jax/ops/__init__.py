"""Pure array functions that serve NumPy and JAX arrays alike, and import no JAX."""
