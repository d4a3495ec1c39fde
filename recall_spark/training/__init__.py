"""Distributed training: the Petastorm stream, the loop and its launch on Spark."""
