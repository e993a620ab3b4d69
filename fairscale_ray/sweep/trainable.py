"""What Tune runs for each trial: the loop itself in a reused actor, or a TorchTrainer around it."""

import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from ray import tune

from fairscale_ray.errors import InputError, RunError
from fairscale_ray.feed.shards import Shards
from fairscale_ray.sweep.cluster import Cluster
from fairscale_ray.sweep.resources import Layout
from fairscale_ray.training.team import Team
from fairscale_ray.training.trial import Finish
from fairscale_ray.training.worker import run_trial


@dataclass(frozen=True)
class Work:
    trials: Sequence[Sequence[Finish]]
    served: Mapping[Shards, Shards]
    layout: Layout
    cluster: Cluster
    report_epochs: bool  # a report waits for the driver, so it is sent only if a scheduler listens

    def run(self, index: int, team: Team, report: Callable[[dict[str, Any]], None]) -> None:
        """A failure that another attempt would repeat is reported; any other is raised, and Tune retries."""
        torch.set_num_threads(self.layout.cpus)
        try:
            run_trial(
                self.trials[index], team, self.served.__getitem__, report if self.report_epochs else _ignore
            )
        except (RunError, InputError) as error:
            report({"failure": str(error)})
        except (OSError, MemoryError, torch.OutOfMemoryError) as error:
            full_disk = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if team.size > 1 or (isinstance(error, OSError) and not full_disk):
                raise  # the other workers wait in a collective until Train takes the group down
            report({"failure": explain_failure(error)})


def _ignore(entry: dict[str, float]) -> None:
    pass


def explain_failure(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".strip()
    if any(sign in text for sign in ("No space left", "quota exceeded")):
        return "The disk is full. Free some space and run the same command again."
    if any(
        sign in text.lower() for sign in ("out of memory", "memoryerror", "allocate memory", "low on memory")
    ):
        return "Out of memory. Lower train.batch_size, data.image_size or train.concurrent_trials."
    return text.splitlines()[-1][:300]


def one_worker(config: dict[str, int], work: Work) -> None:
    work.run(config["trial"], Team(torch.device("cuda:0" if work.layout.gpus else "cpu")), tune.report)


def many_workers(config: dict[str, int], work: Work) -> None:
    from fairscale_ray.sweep.ddp import train_with_ddp

    train_with_ddp(partial(work.run, config["trial"]), work.layout, work.cluster)
