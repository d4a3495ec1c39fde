"""From people's files and tables to ordered histories and feature rows."""
