"""Data to try the job on."""
