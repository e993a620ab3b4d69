"""Rendering findings as pages and tables. Nothing is measured here."""
