"""Search, recommendation and metrics, without Spark or MLflow."""
