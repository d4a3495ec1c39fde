"""Spark steps from a click log to training tables."""
