"""How well groups can be read: from each model's frozen features, and by networks trained to do it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairscale_ray.auditing.auroc import class_aurocs
from fairscale_ray.sweep.plan import INTERNAL, Planner
from fairscale_ray.sweep.results import Result


def _aurocs(
    table: pd.DataFrame, attribute: str, sets: dict[str, list[np.ndarray]], planner: Planner
) -> pd.DataFrame:
    """One-vs-rest AUROC per group, with paired changes from the first set."""
    groups, audit = planner.rows[INTERNAL].group_names[attribute], planner.study.audit
    codes = pd.Index(groups).get_indexer(table[attribute])[:, None]
    # A group that this cohort lacks would leave the macro average undefined.
    present = [index for index in range(len(groups)) if (codes == index).any()] or [0]
    truth = np.where(codes < 0, np.nan, codes == present)
    scores = {name: [run[:, present] for run in runs] for name, runs in sets.items()}
    found = class_aurocs(
        truth, scores, table["patient"], [groups[i] for i in present], audit.resamples, audit.seed
    )
    return found.rename(columns={"label": "group"}).assign(attribute=attribute)


def _ordered(parts: list[pd.DataFrame], first: list[str]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=first)
    return table[[*first, *(column for column in table if column not in first)]]


def probe_table(results: Sequence[Result], planner: Planner) -> pd.DataFrame:
    """The probes were fitted on validation features during each model's prediction pass."""
    parts = []
    for target in ("test", *planner.study.external):
        pooled = [
            (result.name, *result.pooled(target, planner))
            for result in results
            if result.entries[0].finish.probes
        ]
        for index, attribute in enumerate(planner.study.attributes if pooled else ()):
            sets = defaultdict(list)
            for name, _, arrays in pooled:
                sets[name].append(arrays[f"probe-{index}"])
            if attribute in pooled[0][1]:
                parts.append(_aurocs(pooled[0][1], attribute, sets, planner).assign(split=target))
    return _ordered(parts, ["method", "split", "attribute", "group"])


def network_table(results: Sequence[Result], planner: Planner) -> pd.DataFrame:
    """Each network is scored on clean and on distorted images, so that model and input are not confounded."""
    parts = []
    for attribute in planner.study.shortcuts.networks:
        readers = [result for result in results if result.entries[0].arm.reads == attribute]
        for target in ("test", "distorted", *planner.study.external) if readers else ():
            sets = defaultdict(list)
            for result in readers:
                table, arrays = result.pooled(target, planner)
                sets[result.name].append(arrays["scores"])
            if attribute in table:
                parts.append(_aurocs(table, attribute, sets, planner).assign(split=target))
    return _ordered(parts, ["method", "split", "attribute", "group"])
