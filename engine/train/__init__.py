"""Training: `training.py` puts a run together, and `trainer.py` is its loop."""
