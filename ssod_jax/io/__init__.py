"""Images, video and files. Nothing here imports JAX."""
