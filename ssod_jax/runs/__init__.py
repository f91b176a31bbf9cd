"""A run folder and what goes into it: config, checkpoints, logs, and the devices it computes on."""
