"""Flax building blocks."""
