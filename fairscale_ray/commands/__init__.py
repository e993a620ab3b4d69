"""One module per command: its Python function and its result."""
