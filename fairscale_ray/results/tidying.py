"""Removing from `work/` what newer results have superseded.

`work/index.json` lists what each arm and seed, and each search, uses there. An arm or seed that leaves the study
keeps its entry, so it costs nothing to bring back.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.feed.shards import receipt_file
from fairscale_ray.models.card import CARD, ENCODER_FILE
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.planning.search import Search

Index = dict[str, list[str]]


def note_uses(plan: Plan, models: Sequence[PlannedModel], searches: Sequence[Search] = ()) -> None:
    """Before they are trained, so that what an interrupted run leaves is known too."""
    index = _read(plan.work)
    for name, paths in _uses(plan, models, searches).items():
        index[name] = sorted({*index.get(name, ()), *paths})
    (plan.work / "index.json").write_json(index)


def tidy(plan: Plan, published: Sequence[PlannedModel], searches: Sequence[Search]) -> None:
    """Once these models are published, whatever else their arms and seeds once used can go."""
    before, arms = _read(plan.work), {model.arm for model in published}
    after: Index = before | {f"{arm.name}/search": [] for arm in arms}
    after |= _uses(plan, published, [search for search in searches if search.arm in arms])
    kept = {path for paths in after.values() for path in paths}
    for path in {path for paths in before.values() for path in paths} - kept:
        (plan.work / path).remove()
    (plan.work / "index.json").write_json(after)
    _sweep_shards(plan, kept)


def sweep_encoders(models: Location) -> None:
    """Remove the published encoders that no model names."""
    if encoders := {name for name in models.listing() if re.fullmatch(ENCODER_FILE, name)}:
        cards = (
            whole_json(models / name) for name in models.listing(recursive=True) if name.endswith(f"/{CARD}")
        )
        for name in encoders - {card.get("encoder") for card in cards if card}:
            (models / name).remove()


def _read(work: Location) -> Index:
    return whole_json(work / "index.json") or {}


def _uses(plan: Plan, models: Iterable[PlannedModel], searches: Iterable[Search]) -> Index:
    uses: dict[str, set[Location]] = {}
    for model in models:
        uses.setdefault(f"{model.arm.name}/seed-{model.seed}", set()).update(_files(model))
    for search in searches:
        files = uses.setdefault(f"{search.arm.name}/search", set())
        files.update([search.record_file], *map(_files, search.models))
    return {name: sorted(_relative(file, plan.work) for file in files) for name, files in uses.items()}


def _files(model: PlannedModel) -> Iterator[Location]:
    evaluation = model.evaluation
    yield from (model.trial.folder, evaluation.folder)
    for target, images in evaluation.targets.items():
        yield evaluation.scores_file(target)
        yield from (Location(shard).parent for shard in images.shards.files[:1])
    if model.trial.initial_weights:
        yield model.trial.initial_weights.file
    # What an encoder made is dear and small, so it is not listed, and stays for later studies.
    if encoder := model.trial.encoder:
        yield encoder.weights or encoder.root


def _sweep_shards(plan: Plan, kept: set[str]) -> None:
    """A folder that the study uses keeps just today's shards. Another stays whole while some arm lists it."""
    shards = [
        job.file(each) for cohort in plan.sharded.values() for job in cohort.jobs for each in cohort.shards
    ]
    current = {*shards, *map(receipt_file, shards)}
    in_use = {shard.parent for shard in shards}
    for name, info in (plan.work / "shards").listing(recursive=True).items():
        file = plan.work / "shards" / name
        is_kept = file in current if file.parent in in_use else _relative(file.parent, plan.work) in kept
        if info.is_file and not is_kept and name.endswith((".parquet", ".parquet.json")):
            file.remove()


def _relative(file: Location, work: Location) -> str:
    return file.uri.removeprefix(f"{work}/")
