"""From a dataset as it was downloaded to one manifest, split by patient."""
