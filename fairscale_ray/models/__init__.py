"""Networks, and a trained model on disk."""
