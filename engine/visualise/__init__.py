"""Pictures of targets and outputs."""
