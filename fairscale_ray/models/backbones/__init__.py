"""Backbones by name. Each family has a file, and `registry` chooses among them."""
