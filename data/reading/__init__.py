"""Finding a dataset, matching its images, checking its labels and splitting it."""
