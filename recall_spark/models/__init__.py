"""Towers, encoders and losses: plain PyTorch, unaware of distribution."""
