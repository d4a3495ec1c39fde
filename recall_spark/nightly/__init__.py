"""What makes the job safe to leave alone: its folders, lock, checks, gate and retention."""
