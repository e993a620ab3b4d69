"""Whether a run would replace finished results that other settings or data made."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import some
from fairscale_ray.common.storage import Location
from fairscale_ray.planning.plan import Picks, Plan, PlannedModel
from fairscale_ray.results.folder import predictions_file
from fairscale_ray.results.format_1.trials import Format1
from fairscale_ray.results.record_file import read_parquet, read_provenance
from fairscale_ray.training.keys import changed_data, changed_settings
from fairscale_ray.training.trial import attributes_of

MEND = "Choose another --out, or add --overwrite to replace them."


def refusals(plan: Plan, picks: Picks, out: Location, format_1: Format1) -> Iterator[str]:
    """One for each result that would change. Where a search has no pick yet, any of its candidates may match.

    Until the plan's images are decoded, only settings are compared.
    """
    for arm, seed in product(plan.arms, plan.study.seeds):
        file = predictions_file(out, arm.name, seed)
        if not arm.audited or (published := read_provenance(file)) is None:
            continue
        changes = []
        if (folds := len(published["settings"])) != len(plan.folds):
            changes.append(f"data.split.folds ({folds} → {len(plan.folds)})")
        for fold in plan.folds if not changes else ():
            candidates = [picks[arm, fold]] if (arm, fold) in picks else arm.candidates
            models = (plan.model(arm, candidate, seed, fold) for candidate in candidates)
            if published["format_version"] == 1:
                options = [format_1.changes(model, published, out) for model in models]
            else:
                options = [list(_changes(plan, model, published, file)) for model in models]
            changes.extend(sorted(options, key=len)[0])
        if changes:
            yield (
                f"{out} holds finished results for {arm.name}, seed {seed}, and these have changed since: "
                f"{some(dict.fromkeys(changes))}. {MEND}"
            )


def _changes(plan: Plan, model: PlannedModel, published: Mapping[str, Any], file: Location) -> Iterator[str]:
    fold, key = model.fold or 0, model.evaluation.key
    old = published["keys"][fold]
    yield from changed_settings(old["settings"], key.settings)
    if not plan.is_decoded:
        return
    for split, hashes in key.data.items():
        yield from changed_data(split, old["data"][split], hashes)
    used = attributes_of(model.evaluation.methods)
    for target in sorted(published["data"].keys() & (model.evaluation.targets.keys() - {"validation"})):
        images, old_hashes = model.evaluation.targets[target], published["data"][target][fold]
        if images.hashes()["images"] != old_hashes["images"]:  # new images take nothing away from a result
            rows = read_parquet(file, ["image", "split"])
            keys = pd.util.hash_array(rows["image"][rows["split"] == target].to_numpy(object))
            images = images.take(np.isin(images.rows.keys, keys))
        yield from changed_data(target, old_hashes, images.hashes(used))
