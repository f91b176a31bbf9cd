"""A run folder and what goes into it: its manifest, checkpoints, logs and lock."""
