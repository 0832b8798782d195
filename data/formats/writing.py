from data.formats.common.writing import DatasetWriter  # noqa: F401  # TEMPORARY
