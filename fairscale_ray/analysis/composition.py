"""Who is in the cohort, how the labels are spread over them, and which groups are too small to judge."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm

from fairscale_ray.analysis.inspection import CLASSES
from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.verdicts import MOST_UNCOVERED
from fairscale_ray.cohort import weights
from fairscale_ray.cohort.manifest import AGE_YEARS, ALL, NOT_STATED, SPLITS, THINNED, Cohort, memberships
from fairscale_ray.common.groups import group_order
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough

TYPICAL_RATE = 0.8  # the true-positive rate assumed when forecasting an interval


def prevalence(cohort: Cohort, split: np.ndarray) -> pd.DataFrame:
    """Per split (and `all`), label and group: images with a known label, and how many are positive."""
    rows, records = cohort.rows, []
    groupings = list(memberships(rows, cohort.attributes))
    splits = {ALL: split != THINNED} | {name: split == name for name in SPLITS if name in split}
    for (name, in_split), (attribute, groups, members), label in product(
        splits.items(), groupings, cohort.labels
    ):
        values = np.where(in_split, rows[label], np.nan)
        known, positive, negative = map(members.count, (~np.isnan(values), values == 1, values == 0))
        counts = (known.images, positive.images, known.patients, positive.patients, negative.patients)
        records += [(name, label, attribute, *each) for each in zip(groups, *counts, strict=True)]
    columns = ["split", "label", "attribute", "group", "images", "positives", "patients"]
    table = pd.DataFrame(records, columns=[*columns, *CLASSES])
    return table.assign(prevalence=table["positives"] / table["images"])


def age_by_label(cohort: Cohort, split: np.ndarray) -> pd.DataFrame:
    """The ages on each label's positive and negative images. Empty if the dataset has no ages."""
    rows, records = cohort.rows, []
    for label in cohort.labels if AGE_YEARS in rows and AGE_YEARS not in cohort.attributes else ():
        for value in (1, 0):
            chosen = rows.loc[(split != THINNED) & (rows[label] == value), ["patient", AGE_YEARS]].dropna()
            years = chosen[AGE_YEARS]
            quantiles = years.quantile([0.1, 0.25, 0.5, 0.75, 0.9])
            records.append((label, value, len(chosen), chosen["patient"].nunique(), years.mean(), *quantiles))
    columns = ["label", "value", "images", "patients", "mean", "p10", "p25", "median", "p75", "p90"]
    return pd.DataFrame(records, columns=columns)


def label_bias(cohort: Cohort, split: np.ndarray) -> pd.DataFrame:
    """On the training split: each group against the largest, before and after FT, and its loss weights."""
    rows, records = cohort.rows[split == "train"], []
    for attribute in cohort.attributes:
        names = group_order(rows[attribute])
        groups = pd.Index(names).get_indexer(pd.Index(rows[attribute]))
        for label in cohort.labels if names else ():
            labels, reference = rows[label].to_numpy(float), int(np.bincount(groups[groups >= 0]).argmax())
            ft, gs = weights.reweighing(groups, labels), weights.class_weights(labels)
            for group, name in enumerate(names):
                record: dict[str, object] = {"label": label, "attribute": attribute, "group": name}
                record["reference"] = names[reference]
                for suffix, weighted in (("", None), ("_after_ft", ft)):
                    for measure in (weights.parity_difference, weights.disparate_impact):
                        record[measure.__name__ + suffix] = measure(
                            groups, labels, group, reference, weighted
                        )
                for kind, value in (("positive", 1), ("negative", 0)):
                    record[f"ft_{kind}"] = _first(ft[(groups == group) & (labels == value)])
                    record[f"gs_{kind}"] = _first(gs[labels == value])
                records.append(record)
    return pd.DataFrame(records)


def small_groups(counts: pd.DataFrame, margin: float | None = None) -> pd.DataFrame:
    """From `prevalence`: the tested groups that will get no verdict, or are unlikely ever to pass `margin`.

    `half_width` forecasts how far the upper bound will lie above its TPR or FPR gap to the largest other group.
    """
    tested = counts[
        (counts["split"] == "test") & (counts["attribute"] != "all") & (counts["group"] != NOT_STATED)
    ]
    records = []
    for (label, attribute), groups in tested.groupby(["label", "attribute"], sort=False):
        fewest = groups[CLASSES].min(axis=1)
        uncovered = groups["patients"][~enough(fewest)].sum() / groups["patients"].sum()
        for index, row in groups.iterrows():
            sizes = np.array([fewest[index], fewest.drop(index).max()], float).clip(1)
            half_width = norm.isf(ALPHA) * np.sqrt(TYPICAL_RATE * (1 - TYPICAL_RATE) * (1 / sizes).sum())
            if not enough(fewest[index]):
                outcome = "no verdict" if uncovered >= MOST_UNCOVERED else "a verdict will not cover them"
                problem = f"fewer than {FEWEST_PATIENTS} positive or negative test patients, so {outcome}"
            elif len(groups) < 2:
                problem = "no other group to compare with"
            elif margin and half_width > margin:
                problem = f"even a fair model is unlikely to pass a margin of {margin:g}"
            else:
                continue
            records.append((label, attribute, row["group"], *row[CLASSES], half_width, problem))
    return pd.DataFrame(records, columns=["label", "attribute", "group", *CLASSES, "half_width", "problem"])


def _first(values: np.ndarray) -> float:
    return float(values[0]) if len(values) else np.nan
