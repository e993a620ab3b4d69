"""What Tune runs for each trial: the loop itself in a reused actor, or a TorchTrainer around it."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from ray import tune

from fairscale_ray.cluster.connecting import Cluster
from fairscale_ray.cluster.resources import Layout
from fairscale_ray.common.errors import Diverged, InputError, RunError, explain_failure, is_full_disk
from fairscale_ray.feed.shards import Shards
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.trial import Evaluation
from fairscale_ray.training.worker import run_trial

SLIPS = (ArithmeticError, AttributeError, LookupError, NameError, TypeError)  # as in a user's own method


@dataclass(frozen=True)
class Work:
    trials: Sequence[Sequence[Evaluation]]  # each trial's evaluations
    served: Mapping[Shards, Shards]
    layout: Layout
    cluster: Cluster
    until_epoch: int | None

    def run(self, index: int, group: ProcessGroup, report: Callable[[dict[str, Any]], None]) -> None:
        """A failure that another attempt would repeat is reported; any other is raised, and Tune retries."""
        torch.set_num_threads(self.layout.cpus)
        try:
            run_trial(self.trials[index], group, self.served.__getitem__, self.until_epoch)
        except (RunError, InputError) as error:
            report({"failure": str(error), "diverged": isinstance(error, Diverged)})
        except Exception as error:
            if group.size > 1 or not _would_recur(error):
                raise  # the other workers wait in a collective until Train takes the group down
            if isinstance(error, SLIPS):  # a full disk may not take it
                traceback.print_exc()
            report({"failure": explain_failure(error), "diverged": False})


def _would_recur(error: Exception) -> bool:
    if isinstance(error, OSError):
        return is_full_disk(error)
    return isinstance(error, (MemoryError, torch.OutOfMemoryError, *SLIPS))


def one_worker(config: dict[str, int], work: Work) -> None:
    work.run(
        config["trial"], ProcessGroup(torch.device("cuda:0" if work.layout.gpus else "cpu")), tune.report
    )


def many_workers(config: dict[str, int], work: Work) -> None:
    from fairscale_ray.cluster.ddp import train_with_ddp

    train_with_ddp(partial(work.run, config["trial"]), work.layout, work.cluster)
