"""Presets, overrides, limits, and the values that stored runs lack."""
