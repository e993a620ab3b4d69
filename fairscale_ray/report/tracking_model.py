"""Models that 0.1.0 logged to MLflow name this module as their loader. On a server they cannot be rewritten."""

from fairscale_ray.inference.pyfunc import LoggedModel

_load_pyfunc = LoggedModel
