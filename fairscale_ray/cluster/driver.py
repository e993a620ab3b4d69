"""Trials that need only cached features. They take moments, so the driver runs them in turn, with no Ray."""

import traceback
from collections.abc import Callable, Sequence

import torch

from fairscale_ray.common.errors import Diverged, Failure, InputError, RunError, explain_failure
from fairscale_ray.training.cached import Memory, sharing_key
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.trial import Evaluation
from fairscale_ray.training.worker import run_trial


def run_here(trials: Sequence[Sequence[Evaluation]], progress: Callable[[float], None]) -> dict[int, Failure]:
    """Returns why each failed trial failed. Those on the same features run together, so these are read once."""
    together: dict[object, list[int]] = {}
    for index, evaluations in enumerate(trials):
        together.setdefault(sharing_key(evaluations[0].trial), []).append(index)
    failures, done = {}, 0
    for indices in together.values():
        memory = Memory()
        for index in indices:
            try:
                with torch.random.fork_rng(devices=[]):  # the caller's own random numbers are left alone
                    run_trial(trials[index], ProcessGroup(torch.device("cpu")), memory=memory)
            except (RunError, InputError) as error:
                failures[index] = Failure(str(error), isinstance(error, Diverged))
            except Exception as error:  # of any type, from a plugin
                traceback.print_exc()
                failures[index] = Failure(explain_failure(error))
            progress(done := done + 1)
    return failures
