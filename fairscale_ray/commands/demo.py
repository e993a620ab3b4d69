"""`demo`: a whole study on the built-in phantom cohort."""

import os

from fairscale_ray.commands.load import RunResult
from fairscale_ray.commands.run import run
from fairscale_ray.study.loading import recipe_path


def demo(out: str | os.PathLike[str] = "out/demo", quiet: bool = False) -> RunResult:
    """Plant a shortcut in synthetic X-rays, train with and without mitigation, and report. Downloads nothing."""
    return run(recipe_path("demo"), out, quiet=quiet)
