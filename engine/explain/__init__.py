"""The page of `predict.py --explain`, on which a student takes one prediction apart."""
