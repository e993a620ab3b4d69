"""The output folder: who owns it, what is published in it, and reading it again."""
