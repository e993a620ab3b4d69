"""Repairs that are fitted to a model's scores. They need no torch."""
