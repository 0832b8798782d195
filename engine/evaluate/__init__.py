"""Detecting over a dataset, scoring it and reporting the errors."""
