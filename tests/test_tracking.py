import math
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities import Metric

from fairscale_ray.common.storage import Location
from fairscale_ray.tracking.entries import Destination, metric_name
from fairscale_ray.tracking.local_store import DATABASE, Point, insert_points
from fairscale_ray.tracking.store import Store


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_mlflow_accepts_any_name_once_escaped(parts):
    from mlflow.utils.validation import _validate_metric_name

    _validate_metric_name(name := metric_name(*parts))
    assert name.count("/") == len(parts) - 1


def test_different_groups_keep_different_names():
    groups = ["80+", "80", "<40", "40", "A/B", "A B", "é", "è", "x" * 60, "x" * 61]
    assert len(set(map(metric_name, groups))) == len(groups)


@pytest.mark.slow
def test_logging_again_adds_only_what_changed(tmp_path):
    def opened(identity="id", rate=1):
        store = Store(Destination(None, Location.of(tmp_path / "50% done?"), "study", identity, 0))
        return store, store.run(["arm", "arm seed 0"], {"rate": rate})

    def history(key):
        return [point.value for point in store.client.get_metric_history(run.id, key)]

    for gap, epochs in ((0.3, 1), (0.3, 2), (0.2, 2)):
        store, run = opened()
        run.add_curves([{"epoch": epoch + 1, "loss": 0.5} for epoch in range(epochs)])
        run.set_results({"gap": gap, "undefined": math.nan})
        store.save()
    assert history("epoch") == [1, 2] and history("gap") == [0.3, 0.2] and len(history("undefined")) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["50% done?"]
    run.set_results({"other": 1})
    store.save()
    assert math.isnan(history("gap")[-1]) and history("epoch") == [1, 2]
    for rate, stage in ((2, "deleted"), (1, "active")):
        store, again = opened("another id", rate)
        store.save()
        store.delete_others()
        assert (again.id == run.id) == (rate == 1) and store.client.get_run(
            run.id
        ).info.lifecycle_stage == stage


@pytest.mark.slow
def test_points_lie_in_the_store_as_mlflows_own_would(tmp_path):
    store = Store(Destination(None, Location.of(tmp_path), "study", "id", 0))
    ours, theirs = store.run(["ours"]).id, store.run(["theirs"]).id
    values = (0.5, math.nan, math.inf, -math.inf, 0.0)
    points = [Point(f"key {index}", values[index - step], step) for step in range(2) for index in range(5)]
    insert_points(tmp_path / DATABASE, {ours: points}, 7)
    store.client.log_batch(theirs, [Metric(key, value, 7, step) for key, value, step in points])
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database:
        for table in ("metrics", "latest_metrics"):
            rows = pd.read_sql(f"SELECT * FROM {table} ORDER BY key, step", database).set_index("run_uuid")
            assert len(rows) and rows.loc[ours].to_dict("list") == rows.loc[theirs].to_dict("list")
