"""Finds the best sampler and loss for a log."""
