"""The `inspect:` section of a study file."""

from pydantic import Field

from fairscale_ray.common.settings import Settings


class InspectSettings(Settings):
    shuffles: int = Field(100_000, ge=99, le=10_000_000)
    """How often the permutation test shuffles the test patients' groups."""
    level: float = Field(0.001, gt=0, lt=1)
    """Each test's chance of calling any label and attribute dependent when none is."""
    images_per_class: int = Field(100, ge=0, le=2000)
    """Training patients behind each mean, deviation and eigen-image. Below 10, none is drawn."""
    explained_variance: float = Field(0.4, gt=0, le=1)
    """The share of a class's variance that its eigen-images should explain."""
    gallery: int = Field(3, ge=0, le=100)
    """How many of your own images to show under each preprocessing and distortion, outside the report."""
    seed: int = Field(0, ge=0)
    """Seed of the shuffles and of the choice of images."""
