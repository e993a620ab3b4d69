"""Copying `data.features` into the work folder, where trials read them as they would an encoder's."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.features import study_vectors
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.features import FeatureStore
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.plan import Plan

ROWS_AT_ONCE = 16_384


def store_given_features(plan: Plan, store: FeatureStore) -> None:
    for name, data in {OWN: plan.study.data, **plan.study.external}.items():
        sharded = plan.sharded[name]
        wanted, given = np.unique(sharded.pixel_hashes(*sharded.shards)), sharded.listed.features
        if given and len(lacking := wanted[store.lacks(wanted)]):
            vectors = study_vectors(Location(given.root), data, given.dataset_columns)
            hashes = pd.Series(vectors.hashes()).drop_duplicates()
            if len(found := hashes[hashes.isin(lacking)]) < len(lacking):
                raise RunError(f"{data.features} changed during the run. Run the same command again.")
            for start in range(0, len(found), ROWS_AT_ONCE):
                part = found.iloc[start : start + ROWS_AT_ONCE]
                store.add(part.to_numpy(), vectors.values[part.index])
