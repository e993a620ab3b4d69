import subprocess
import sys

import driving
import pytest
from typer.main import get_command

from fairscale_ray.cli import app


@pytest.mark.parametrize("command", get_command(app).commands.values(), ids=lambda command: command.name)
def test_every_command_and_option_has_help(command):
    assert command.help and all(parameter.help for parameter in command.params)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, fairscale_ray.cli; print(sorted({'numpy', 'pandas', 'ray', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run absent.yaml --out out", "`fairscale-ray init DATA` writes one"),
        ("run study.yaml --out out --set epochs", "key=value"),
        ("run study.yaml --out out --fail-on fail", "audit.margin"),
        ("ui .", "has no mlflow.db"),
        ("init . --recipe paper-2 --out new.yaml", "Did you mean 'paper2'"),
    ],
)
def test_bad_input_exits_with_2_and_a_mend(tmp_path, words, message):
    driving.study_file(tmp_path)
    assert message in driving.command(*words.split(), code=2, cwd=tmp_path)
