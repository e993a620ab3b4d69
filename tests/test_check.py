import os

import driving
import pytest
import torch

import fairscale_ray
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.training import rehearsal


@pytest.mark.slow
def test_a_crash_on_a_node_is_named_with_its_mend_and_the_rest_is_still_tried(tmp_path):
    """A wrong cuDNN aborts the process at its first convolution."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if any('default_worker' in word for word in sys.orig_argv):\n"
        "    import torch\n"
        "    torch.nn.functional.conv2d = lambda *given, **named: os.abort()\n"
    )
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    printed = driving.command(
        "check", driving.study_file(tmp_path), code=1, env=os.environ | {"PYTHONPATH": paths}
    )
    states = {line.split()[1]: line.split()[0] for line in printed.splitlines() if line.startswith("  ")}
    assert states == {
        "room": "ok",
        "storage": "ok",
        "feed": "ok",
        "convolution": "FAILED",
        "all-reduce": "ok",
    }
    assert "LD_LIBRARY_PATH" in printed


def test_wrong_pixels_after_the_first_batch_are_found(monkeypatch):
    stream = DirectPipeline.stream
    monkeypatch.setattr(
        DirectPipeline,
        "stream",
        lambda *given: (each + 0.1 * (at == 3) for at, each in enumerate(stream(*given))),
    )
    with pytest.raises(RunError, match="differ from the CPU"):
        rehearsal.feed(torch.device("cpu"))


def test_a_folder_that_is_not_shared_is_named(tmp_path):
    with pytest.raises(RunError, match="cannot see"):
        rehearsal.storage(Location.of(tmp_path / "marker"), Location.of(tmp_path / "own"), [])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.workers": 16}, "fewer than 8 images"),
        ({"data.format": "table", "data.root": "nowhere"}, "no file under"),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_ray_starts(tmp_path, overrides, message):
    with pytest.raises(fairscale_ray.InputError, match=message):
        fairscale_ray.check(driving.study_file(tmp_path, overrides))
