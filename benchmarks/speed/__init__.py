"""The speed table. Each module measures some of its rows."""
