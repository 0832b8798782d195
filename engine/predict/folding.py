from engine.backends.pytorch import fold_batch_norm  # noqa: F401  # TEMPORARY
