"""Running a trained model: scores and saliency."""
