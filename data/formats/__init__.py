"""The label formats. Each module is a `Reader`, a `Writer` or both: see `recognise.py`."""
