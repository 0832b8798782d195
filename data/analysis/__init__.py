"""What a dataset holds that training would stumble on."""
