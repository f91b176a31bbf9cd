"""Everything that prediction needs around the network. None of it imports JAX."""
