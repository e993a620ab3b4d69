import pytest
import rich.console

from fairscale_ray.common import terminal


@pytest.mark.parametrize("in_notebook", [False, True])
def test_a_log_or_a_notebook_without_widgets_gets_lines_of_progress(in_notebook, monkeypatch):
    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: in_notebook)
    monkeypatch.setattr(terminal, "find_spec", lambda name: None)
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", -1)
    told = terminal.Terminal()
    with told.console.capture() as capture, told.progress("Embedding", 4) as update:
        for done in range(5):
            update(done)
    assert [line.split(",")[0] for line in capture.get().splitlines()] == [
        "Embedding: 50%",
        "Embedding: 75%",
        "Embedding: done in 0 s",
    ]
