"""Ray: connecting, resources, Tune and Train."""
