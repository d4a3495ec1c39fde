"""Work that runs a trained model on the executors."""
