from engine.explain import explain  # noqa: F401  # TEMPORARY
