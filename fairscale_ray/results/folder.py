"""What lies where in a study's output folder, and the little that it remembers outside `work/`."""

import os
import uuid
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.results.ownership import FINDINGS, INSPECTION_TABLES, METHODS_TABLE, RECORDS
from fairscale_ray.study.schema import Study

FORMAT_VERSION = 2
RECORD, SPLITS, UNREADABLE = "record.zip", "splits.csv", "unreadable.csv"
STATE_FILE = f"{RECORDS}/study.state"


def predictions_file(out: Location, method: str, seed: int) -> Location:
    return out / "predictions" / method / f"seed-{seed}.parquet"


def refuse_newer(version: int, what: Location) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{what} has format {version}. Upgrade fairscale-ray to open it.")


def check_output(out: Location, tracking_uri: str | None) -> None:
    if "/runtime_resources/working_dir_files/" in out.uri:
        raise InputError(
            "--out lies in the job's temporary folder, which Ray deletes. Give an absolute, shared path."
        )
    if not out.is_local and not tracking_uri:
        raise InputError(
            f"{out} cannot hold MLflow's database. Set tracking.uri or MLFLOW_TRACKING_URI to a server."
        )


def output_names(study: Study, tracking_uri: str | None) -> list[str]:
    """The files and folders that a run may write."""
    shortcuts = study.shortcuts
    wanted = {
        "searches.csv": any(arm.search for arm in study.methods),
        **dict.fromkeys(
            ("tradeoff.csv", "repairs.csv"),
            any(arm.method != "baseline" or arm.curve or arm.search for arm in study.methods),
        ),
        METHODS_TABLE: len(study.methods) > 1,
        "probes.csv": shortcuts.probe,
        "attribute_networks.csv": shortcuts.networks,
        "saliency.csv": shortcuts.saliency,
        **dict.fromkeys(INSPECTION_TABLES, shortcuts.inspect),
        **dict.fromkeys(("mlflow.db", "mlflow-artifacts"), not tracking_uri),
    }
    always = (
        *FINDINGS,
        RECORD,
        SPLITS,
        "selection.csv",
        "run.json",
        "study.resolved.yaml",
        "work",
        "models",
        "predictions",
        "ray.log",
    )
    return [*always, *(name for name, is_wanted in wanted.items() if is_wanted)]


@dataclass(frozen=True)
class FolderState:
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Marks the study's runs on an MLflow server."""
    location: str | None = None
    """Where the folder was when this was written."""
    split_rule: dict[str, Any] | None = None
    """The `data.split` that `splits.csv` was drawn by."""

    @classmethod
    def of(cls, out: Location) -> Self:
        """A folder that was moved keeps its identity. A copy gets its own, or the two would share their runs."""
        stored = whole_json(_state_file(out))
        if stored is None:
            of_format_1 = whole_json(out / "work" / "identity.json")
            return cls(of_format_1) if of_format_1 else cls()
        refuse_newer(stored.pop("format_version"), out)
        state = cls(**stored)
        if state.location in (None, out.uri):
            return state
        earlier = Location(str(state.location))
        was_moved = (
            earlier.is_local and (whole_json(_state_file(earlier)) or {}).get("identity") != state.identity
        )
        return state if was_moved or _is_same(earlier, out) else replace(state, identity=cls().identity)

    def save(self, out: Location) -> None:
        _state_file(out).write_json({"format_version": FORMAT_VERSION, **asdict(self), "location": out.uri})


def _state_file(out: Location) -> Location:
    return Location(out.uri) / STATE_FILE


def _is_same(one: Location, other: Location) -> bool:
    """As through a symbolic link."""
    return one.is_local and other.is_local and os.path.realpath(one.uri) == os.path.realpath(other.uri)
