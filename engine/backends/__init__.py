"""Running a trained PyTorch network as fast as its device allows."""
