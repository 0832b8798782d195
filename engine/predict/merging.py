from engine.predict.tiles import merge_views  # noqa: F401  # TEMPORARY
