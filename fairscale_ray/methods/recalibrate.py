"""Platt scaling within each group."""

from fairscale_ray.methods.base import GroupMethod, method


@method("recalibrate")
class Recalibrate(GroupMethod):
    """Make a score mean the same risk in every group, on validation rows. Needs the attribute to predict."""

    after_training = True
    calibrates = True
