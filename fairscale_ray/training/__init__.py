"""Networks, the training loop, checkpoints and prediction. Nothing here imports Ray."""
