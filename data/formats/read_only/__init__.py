"""Label formats that are read but not written."""
