"""From a cohort or from predictions to findings. Needs no torch or Ray."""
