"""Work that the driver does itself, with no Ray: trials on cached features, and all of a small study."""

import traceback
from collections.abc import Callable, Iterator, Sequence

import torch

from fairscale_ray.cluster.resources import Layout, lay_out
from fairscale_ray.common.errors import Diverged, Failure, InputError, RunError, explain_failure, failing_as
from fairscale_ray.models.devices import torch_threads
from fairscale_ray.planning.plan import Plan, count_trials
from fairscale_ray.training.cached import Memory, sharing_key
from fairscale_ray.training.embedding import Embedder, Embedding
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.trial import Evaluation
from fairscale_ray.training.worker import run_trial

MOST_TRIALS, MOST_IMAGES, MOST_BYTES = 1, 2000, 2**27
ROWS_AT_ONCE = 100


def layout_here(plan: Plan, passes: int = 0) -> Layout | None:
    """Of a study that is one small trial on this machine's CPU, which starting Ray would only delay.

    `passes` is how many views of images a frozen encoder is to embed.
    """
    from fairscale_ray.cluster.connecting import expected_nodes, has_cluster  # heads need not import Ray

    settings, images = plan.study.train, sum(len(each.listed.rows) for each in plan.sharded.values())
    is_small = max(images, passes) <= MOST_IMAGES and plan.shard_bytes <= MOST_BYTES
    is_alone = settings.workers == 1 and count_trials(plan.study, plan.arms) <= MOST_TRIALS
    if has_cluster() or not (is_small and is_alone):
        return None
    layout = lay_out(settings.model_copy(update={"autoscale": False}), expected_nodes(), 1)
    return None if layout.gpus else layout


def embed_here(encoder: Encoder, embeddings: Sequence[Embedding], layout: Layout) -> Iterator[int]:
    """Yields the images × views of each part as it finishes."""
    with torch.random.fork_rng(devices=[]), torch_threads(layout.cpus):
        embedder = Embedder(encoder, torch.device("cpu"))
        with failing_as("The encoder", Exception):  # of any type, from a user's own
            yield from (embedder.run(part) for each in embeddings for part in each.by_shard(ROWS_AT_ONCE))


def run_here(
    trials: Sequence[Sequence[Evaluation]], progress: Callable[[float], None], until_epoch: int | None = None
) -> dict[int, Failure]:
    """Returns why each failed trial failed. Those on the same features run together, so these are read once."""
    together: dict[object, list[int]] = {}
    for index, evaluations in enumerate(trials):
        together.setdefault(sharing_key(evaluations[0].trial), []).append(index)
    failures, done = {}, 0
    for indices in together.values():
        memory = Memory()
        for index in indices:
            try:
                with torch.random.fork_rng(devices=[]), torch.enable_grad():  # whatever a notebook has set
                    run_trial(
                        trials[index],
                        ProcessGroup(torch.device("cpu")),
                        until_epoch=until_epoch,
                        memory=memory,
                    )
            except (RunError, InputError) as error:
                failures[index] = Failure(str(error), isinstance(error, Diverged))
            except Exception as error:  # of any type, from a plugin
                traceback.print_exc()
                failures[index] = Failure(explain_failure(error))
            progress(done := done + 1)
    return failures
