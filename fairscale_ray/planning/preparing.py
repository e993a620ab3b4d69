"""A study's cohorts in shards, with every unreadable image accounted for."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.overlap import refuse_shared_images
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.layout import ShardedCohort, lay_out_shards, with_receipts
from fairscale_ray.feed.shards import GREY_LEVELS
from fairscale_ray.planning.arms import Arm
from fairscale_ray.planning.cohorts import OWN, naming, section_of
from fairscale_ray.study.schema import Study

Sharded = Mapping[str, ShardedCohort]


def shard_cohorts(
    study: Study, cohorts: Mapping[str, Cohort], arms: Sequence[Arm], work: Location
) -> Sharded:
    """Where each image belongs and, if the shards are built, what became of it."""
    preprocessings = list(dict.fromkeys(each.preprocessing for arm in arms for each in arm.candidates))
    sharded = {}
    for name, cohort in cohorts.items():
        with naming(name):
            folder = work / "shards" / section_of(name)
            sharded[name] = with_receipts(lay_out_shards(cohort, preprocessings, study.feed, folder))
    return sharded


def unreadable_images(sharded: Sharded) -> pd.DataFrame:
    return pd.concat([each.problems() for each in sharded.values()])


def refuse_unreadable(study: Study, sharded: Sharded, listing: Location) -> None:
    for name, data in {OWN: study.data, **study.external}.items():
        if len(problems := sharded[name].problems()) and not data.skip_unreadable:
            raise InputError(
                f"{len(problems):,} image(s) are missing or unreadable: {some(problems['image'])}.\nThe first: "
                f"{problems['problem'].iloc[0]}\nA run lists them all in {listing}. Mend them, or set "
                f"{section_of(name)}.skip_unreadable to true to leave them out and count them by group."
            )


def refuse_copies(sharded: Sharded) -> None:
    """Finds the study's own images in an external cohort by their pixels, whatever their names and formats."""
    preprocessing = next(iter(sharded[OWN].shards))
    own = sharded[OWN].pixel_hashes(preprocessing)
    own = own[own >= GREY_LEVELS]  # any two cohorts may hold a blank image
    for name in sharded.keys() - {OWN}:
        with naming(name):
            is_copy = np.isin(sharded[name].pixel_hashes(preprocessing), own)
            refuse_shared_images(sharded[name].cohort.rows["image"][is_copy])
