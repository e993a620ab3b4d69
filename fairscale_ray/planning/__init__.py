"""From a study to its trials and their keys, and choosing among them."""
