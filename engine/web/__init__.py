"""A folder that a static host can serve: a model, and a page that detects with it."""
