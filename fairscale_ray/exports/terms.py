"""A protocol's margins, floors and references, laid over the findings that the files turn out to have."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from fairscale_ray.auditing.criteria import ANY, Criteria, Limits
from fairscale_ray.auditing.metrics import METRICS
from fairscale_ray.auditing.settings import AuditSettings, JudgedMetric
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.tables import loose
from fairscale_ray.exports.protocol import Protocol

_SPECIFICITY = "specificity"
_SYNONYMS = {"sensitivity": "tpr", "recall": "tpr", _SPECIFICITY: "fpr", "ppv": "precision", "auc": "auroc"}
_METRICS = {loose(name): name for name in get_args(JudgedMetric)} | _SYNONYMS


def terms(protocol: Protocol, labels: Sequence[str], has_threshold: bool) -> tuple[AuditSettings, Criteria]:
    margins = _limits("margin", protocol.margin, labels)
    floors = _limits("floor", protocol.floor, labels)
    losses = _limits("non-inferiority", protocol.non_inferiority, labels)
    judged = [_METRICS.get(loose(name), name) for name in protocol.verdict_metric]
    if not judged:
        usual = AuditSettings().verdict_metrics if has_threshold else ("auroc",)
        has_general = not (margins or losses) or any(
            metric == ANY for _, metric in (margins or losses).entries
        )
        judged = list(dict.fromkeys([*usual * has_general, *margins.metrics, *losses.metrics]))
    for label, row in zip(labels, margins.table(labels, judged), strict=True):
        if margins and np.isnan(row).any():
            metric = judged[np.isnan(row).argmax()]
            raise InputError(
                f"No margin covers {metric} for {label}. Add one for all the rest, such as --margin 0.1."
            )
    primary = protocol.primary_metric or ("tpr" if has_threshold else "auroc")
    settings = AuditSettings.parse(
        {
            "resamples": protocol.resamples,
            "margin": margins.entries.get((ANY, ANY), min(margins.entries.values(), default=None)),
            "verdict_metrics": judged,
            "adjust_for": protocol.adjust_for,
            "primary": {"metric": _METRICS.get(loose(primary), primary)},
            "seed": protocol.seed,
        }
    )
    references = {
        named(attribute, protocol.attributes, "--reference names an attribute that is no --group"): group
        for attribute, group in protocol.reference.items()
    }
    criteria = Criteria(
        margins,
        floors,
        losses or margins,
        bool(losses),
        references,
        every_label=True,
        watched=bool(protocol.every),
    )
    return settings, criteria


def is_metric(word: str) -> bool:
    return loose(word) in _METRICS


def named(word: str, names: Sequence[str], problem: str) -> str:
    """The name that this word spells, in any case or spacing."""
    for name in names:
        if loose(name) == loose(word):
            return name
    raise InputError(f"{problem}: {word!r}. {suggest(word, names)}")


def _limits(option: str, given: Mapping[str, float], labels: Sequence[str]) -> Limits:
    """Keys are ``, `tpr`, `Effusion` or `Effusion:tpr`."""
    entries: dict[tuple[str, str], float] = {}
    for key, value in given.items():
        label, _, word = key.rpartition(":")
        if not is_metric(word):
            label, word = key, ANY
        if label:
            label = named(
                label, [*labels, *_METRICS.values()], f"--{option} names no audited finding and no metric"
            )
        metric = _METRICS.get(loose(word), ANY)
        if not 0 < value < 1:
            raise InputError(
                f"--{option} must be between 0 and 1, such as 0.1 for ten points, not {value:g}."
            )
        if option == "floor" and not (metric and METRICS[metric].better):
            raise InputError("--floor needs a measure of performance, as in tpr=0.85 or specificity=0.7.")
        limit = round(1 - value, 12) if option == "floor" and loose(word) == _SPECIFICITY else value
        if entries.setdefault((label, metric), limit) != limit:
            raise InputError(f"--{option} is given twice for {key}. Give it once.")
    return Limits(entries)
