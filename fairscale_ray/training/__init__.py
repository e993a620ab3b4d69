"""One trial, from its first step to its scores. Nothing here imports Ray."""
