"""From what the user asked for, and the data, to the recipe that a run uses."""
