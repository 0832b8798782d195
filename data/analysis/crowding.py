from data.reading.crowding import advice, lost_share  # noqa: F401  # TEMPORARY
