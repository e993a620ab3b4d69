import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.common.storage import Location
from fairscale_ray.tracking.store import Tracker, metric_name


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
    for gap, epochs, rate in ((0.3, 1, 1), (0.3, 2, 1), (0.2, 2, 1)):
        tracker = Tracker(None, "study", Location.of(tmp_path / "50% done?"), "id", 0, {})
        run = tracker.run(["arm", "arm seed 0"], {"rate": rate})
        tracker.log_curves(run, [{"epoch": epoch + 1, "loss": 0.5} for epoch in range(epochs)])
        tracker.log_results(run, {"gap": gap, "undefined": math.nan})

    def history(key):
        return [point.value for point in tracker.client.get_metric_history(run, key)]

    assert history("epoch") == [1, 2] and history("gap") == [0.3, 0.2] and len(history("undefined")) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["50% done?"]
    tracker.log_results(run, {"other": 1})
    assert math.isnan(history("gap")[-1]) and history("epoch") == [1, 2]
    for rate, stage in ((2, "deleted"), (1, "active")):
        tracker = Tracker(None, "study", tracker.out, "another id", 0, {})
        assert (tracker.run(["arm", "arm seed 0"], {"rate": rate}) == run) == (rate == 1)
        tracker.delete_others()
        assert tracker.client.get_run(run).info.lifecycle_stage == stage
