"""Decoding and deterministic preprocessing, shared by preparing and predicting."""
