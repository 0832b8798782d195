"""What the readers and writers of every format are made from."""
