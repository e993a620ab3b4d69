"""Gathering the scores behind each arm's trade-off curve."""

from collections.abc import Iterator, Sequence

from fairscale_ray.analysis.tradeoff import Curve
from fairscale_ray.auditing.engine import Scored
from fairscale_ray.planning.plan import Plan
from fairscale_ray.planning.search import Search
from fairscale_ray.results.publishing import Result

SPLITS = ("validation", "test")


def curves_of(plan: Plan, results: Sequence[Result], searches: Sequence[Search]) -> Iterator[Curve]:
    points: dict[tuple[str, str], list[tuple[float, Result]]] = {}
    for result in results:
        if point := result.arm.point:
            points.setdefault((point.arm, point.setting), []).append((point.value, result))
    for arm in plan.arms:
        by_fold = [search.models for search in searches if search.arm is arm]
        for models in zip(*by_fold, strict=True) if arm.searched_curve else ():
            if not any(model.evaluation.missing() for model in models):
                result, setting = Result(plan, arm, models[0].seed, list(models)), str(arm.searched_curve)
                points.setdefault((arm.name, setting), []).append(
                    (models[0].candidate.choice[setting], result)
                )
    for (method, setting), along in points.items():
        for split in SPLITS:
            scored = [_scored(value, result, split) for value, result in along]
            yield Curve(method, setting, split, along[0][1].rows(split), scored)


def _scored(value: float, result: Result, split: str) -> Scored:
    study, scores = result.plan.study, result.scores(split)
    label = [study.data.labels.index(study.primary.label)]
    return Scored(
        repr(float(value)),
        result.seed,
        scores.values[:, label],
        scores.thresholds[:, label],
        len(result.models) > 1,
    )
