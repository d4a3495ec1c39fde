"""Distributions and negative samplers."""
