"""Debiasing methods: parts under one protocol that combine with `+`."""

from importlib import import_module
from pkgutil import iter_modules

from fairscale_ray.methods.base import METHODS, Batch, FirstStage, GroupMethod, Method, method
from fairscale_ray.methods.last_layer import LastLayer

__all__ = ["METHODS", "Batch", "FirstStage", "GroupMethod", "LastLayer", "Method", "method"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
