"""The training loop, and the fits built on it."""
