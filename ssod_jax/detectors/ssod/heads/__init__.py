"""The heads: each is its layers, its loss and its decoder."""
