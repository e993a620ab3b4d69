"""MLflow's SQLite store inside an output folder."""

import json
import sqlite3
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from math import isnan
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fairscale_ray.common.storage import Location

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
SECONDS_TO_WAIT = 20  # for the UI to finish reading, as MLflow itself does


class Point(NamedTuple):
    key: str
    value: float
    step: int


def database_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def open_store(folder: Path) -> str:
    """The URI of the folder's store, which is created or brought up to date with where the folder now is."""
    database = folder / DATABASE
    if database.exists() and database.stat().st_size:
        _follow_folder(database)
    else:
        Location.of(database).write_bytes(blank_store())
    return database_uri(database)


def ranking_page(database: Path) -> str:
    """Where the UI lists the latest study's methods. An address cannot name columns, so they are a saved view."""
    columns = ["metrics.`primary_gap`", "metrics.`auroc`", "tags.`verdict`", "tags.`picked`", "tags.`models`"]
    view = {
        "searchFilter": "tags.level = 'method'",
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
    }
    with closing(sqlite3.connect(database)) as connection, connection:
        query = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC"
        if (latest := connection.execute(query).fetchone()) is None:
            return ""
        connection.execute(
            "INSERT OR REPLACE INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)",
            ["mlflow.sharedViewState.methods", json.dumps(view), *latest],
        )
    return f"/#/experiments/{latest[0]}/runs?viewStateShareKey=methods&workflowType=machine_learning"


@cache
def blank_store() -> bytes:
    """Made elsewhere: a store whose creation is interrupted is left half-migrated, and never opens again."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as scratch:
        MlflowClient(database_uri(Path(scratch, DATABASE)))
        return Path(scratch, DATABASE).read_bytes()


def insert_points(database: Path, by_run: Mapping[str, Sequence[Point]], milliseconds: int) -> None:
    """As `log_batch` would, at a tenth of its cost. Each point must be later than those that its key has."""
    most = sys.float_info.max  # MLflow's stand-in for infinity; for NaN it has 0 and a flag
    rows = [
        (key, 0 if isnan(value) else max(-most, min(value, most)), milliseconds, step, isnan(value), run)
        for run, points in by_run.items()
        for key, value, step in points
    ]
    columns = "(key, value, timestamp, step, is_nan, run_uuid) VALUES (?, ?, ?, ?, ?, ?)"
    with closing(sqlite3.connect(database, SECONDS_TO_WAIT)) as connection, connection:
        connection.executemany(f"INSERT INTO metrics {columns}", rows)
        connection.executemany(f"INSERT OR REPLACE INTO latest_metrics {columns}", rows)


def _follow_folder(database: Path) -> None:
    """MLflow stores absolute paths to artifacts and has no call to change them. After a move or copy they are wrong."""
    here = database.with_name(ARTIFACTS).as_uri()
    with closing(sqlite3.connect(database)) as connection, connection:
        query = "SELECT experiment_id, artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for experiment, there in connection.execute(query, [f"%/{ARTIFACTS}"]).fetchall():
            if there != here:
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", [here, experiment]
                )
                connection.execute(
                    "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                    [here, experiment],
                )
