from data.formats.common.records import RawLabels, Record  # noqa: F401  # TEMPORARY
