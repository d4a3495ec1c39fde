"""The candidate-retrieval stage of a recommender as one job. Start reading at `pipeline.py`."""

__version__ = "0.1.0"
