"""The Spark session and the tasks that run Python on it."""
