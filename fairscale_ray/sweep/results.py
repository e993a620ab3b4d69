"""The models and predictions that users see, copied out of the work folder."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairscale_ray.auditing.engine import Scored
from fairscale_ray.errors import InputError, some
from fairscale_ray.storage import Place
from fairscale_ray.sweep.plan import Entry, Planner
from fairscale_ray.training.card import FORMAT_VERSION as CARD_VERSION
from fairscale_ray.training.model import CARD, WEIGHTS

FORMAT_VERSION = 1
RECORD = b"fairscale_ray"


@dataclass(frozen=True)
class Result:
    """An arm with one seed, over all folds."""

    entries: list[Entry]

    @property
    def name(self) -> str:
        return self.entries[0].arm.name

    @property
    def seed(self) -> int:
        return self.entries[0].seed

    @property
    def path(self) -> str:
        return f"{self.name}/seed-{self.seed}"

    def record(self) -> dict[str, Any]:
        """What made it, as it reads back from JSON."""
        finishes = [entry.finish for entry in self.entries]
        data = {
            target: [finish.targets[target].digest for finish in finishes] for target in finishes[0].targets
        }
        return json.loads(
            json.dumps({"settings": [finish.description() for finish in finishes], "data": data})
        )

    def pooled(self, target: str, planner: Planner) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """A target's rows and arrays. Folds test different patients, so they are laid end to end; an external
        cohort, which every fold scores, gets their means."""
        arrays = [entry.finish.read(target) for entry in self.entries]
        if target in planner.study.external:
            return planner.table(target, None), {
                key: np.mean([a[key] for a in arrays], 0) for key in arrays[0]
            }
        table = pd.concat([planner.table(target, entry.fold) for entry in self.entries])
        return table, {key: np.concatenate([a[key] for a in arrays]) for key in arrays[0]}

    def scored(self, target: str, planner: Planner) -> Scored:
        arrays = self.pooled(target, planner)[1]
        return Scored(self.name, self.seed, arrays["scores"], arrays["thresholds"])


def results_of(entries: Sequence[Entry]) -> list[Result]:
    return [Result(list(folds)) for _, folds in groupby(entries, lambda entry: (entry.arm, entry.seed))]


def _predictions(out: Place, result: Result) -> Place:
    return out / "predictions" / f"{result.path}.parquet"


def _published(file: Place) -> dict[str, Any] | None:
    if not file.exists():
        return None
    with file.open() as stream:
        return json.loads(pq.read_schema(stream).metadata[RECORD])


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in dict.fromkeys([*old, *new]):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield "the images, labels or splits" if key in ("data", "groups") else f"{key} ({old} → {new})"


def refuse_to_overwrite(entries: Sequence[Entry], out: Place) -> None:
    for result in results_of([entry for entry in entries if entry.arm.audited]):
        if (old := _published(_predictions(out, result))) is None:
            continue
        new = result.record()
        changes = [
            text
            for pair in zip(old["settings"], new["settings"], strict=False)
            for text in _differences(*pair)
        ]
        if any(old["data"].get(target, digests) != digests for target, digests in new["data"].items()):
            changes.append("the images, labels or splits")
        if changes:
            raise InputError(
                f"{out} holds finished results for {result.name}, seed {result.seed}, and these have changed since: "
                f"{some(dict.fromkeys(changes))}. Choose another --out, or add --overwrite to replace them."
            )


def model_folder(entry: Entry, out: Place) -> Place:
    return out / "models" / entry.path


def _card(entry: Entry) -> dict[str, Any]:
    """How groups are spelt decides no result, so it joins the card here and not in the work folder."""
    card = (entry.finish.folder / CARD).read_json()
    if needed := sorted(entry.candidate.needed_attributes):
        groups = {name: entry.finish.trial.train.rows.group_names[name] for name in needed}
        card |= {"format_version": CARD_VERSION, "groups": groups, "recoding": entry.recoding.model_dump()}
    return card


def publish_model(entry: Entry, out: Place) -> None:
    folder, card = model_folder(entry, out), json.dumps(_card(entry), indent=1).encode()
    if (folder / CARD).exists() and (folder / CARD).read_bytes() == card:
        return
    (folder / CARD).remove()  # so that an old card never describes new weights
    own, shared = entry.finish.folder / WEIGHTS, entry.finish.trial.folder / WEIGHTS
    (folder / WEIGHTS).write_bytes((own if own.exists() else shared).read_bytes())
    (folder / CARD).write_bytes(card)


def publish_predictions(result: Result, planner: Planner, out: Place) -> None:
    """The file's metadata records its settings, data hashes, versions and format version."""
    file, record = _predictions(out, result), result.record()
    card = (result.entries[0].finish.folder / CARD).read_json()
    labels, parts = planner.study.data.labels, []
    for target in result.entries[0].finish.targets:
        table, arrays = result.pooled(target, planner)
        columns = ["image", "patient", "split", *planner.study.attributes, *labels]
        part = table.reindex(columns=columns).assign(split=target)
        if len(result.entries) > 1:
            sizes = [len(entry.finish.targets[target].rows) for entry in result.entries]
            part["fold"] = np.nan if target in planner.study.external else np.repeat(range(len(sizes)), sizes)
        for prefix, key in (("score", "scores"), ("threshold", "thresholds")):
            part[[f"{prefix}_{label}" for label in labels]] = arrays[key]
        parts.append(part)
    table = pa.Table.from_pandas(pd.concat(parts), preserve_index=False)
    record |= {"format_version": FORMAT_VERSION, "versions": card["provenance"]["versions"]}
    pq.write_table(
        table.replace_schema_metadata({RECORD: json.dumps(record)}), sink := pa.BufferOutputStream()
    )
    file.write_bytes(memoryview(sink.getvalue()))
