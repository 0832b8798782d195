"""What `training.py` puts a run together from: its recipe, its model and its data."""
