from data.formats.common.files import Files  # noqa: F401  # TEMPORARY
