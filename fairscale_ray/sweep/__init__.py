"""Planning a study's trials and running them with Ray Tune and Ray Train."""
