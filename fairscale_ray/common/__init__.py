"""What every package needs, and that knows nothing of images or networks."""
