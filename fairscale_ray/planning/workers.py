"""Whether a trial's batch can be divided among its workers."""

from collections.abc import Iterable

from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.registry import outline
from fairscale_ray.planning.arms import Candidate

LEAST_SHARE = 8  # below it, batch norm's error climbs steeply (Wu and He, "Group Normalization")


def refuse_small_shares(candidates: Iterable[Candidate]) -> None:
    for each in candidates:
        batch, workers = each.train.batch_size, each.train.workers
        is_small = workers > 1 and batch < LEAST_SHARE * workers and each.train.epochs > 0
        if is_small and outline(each.model, each.preprocessing, 1).has_batch_norm:
            raise InputError(
                f"A batch of {batch} over {workers} workers gives each fewer than {LEAST_SHARE} images, too few for "
                f"the batch norm of {each.model.name}. Set train.workers to {max(1, batch // LEAST_SHARE)}, which "
                f"runs more trials at once, or train.batch_size to {LEAST_SHARE * workers} or more."
            )
