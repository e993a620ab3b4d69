"""The manual's commands and examples, run as written on a small stand-in for the reader's files."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import layouts
import numpy as np
import pandas as pd
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from fairscale_ray.cli import app
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.study.loading import load_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
IN_READING_ORDER = [
    "own-data",
    "studies",
    "predicting",
    "auditing",
    "shortcuts",
    "papers",
    "methods",
    "distortions",
]
SMALL = {"model": {"name": "small"}, "train": {"epochs": 1}, "seeds": [0], "tracking": {"models": False}}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    starts = (
        (words, [i for i, word in enumerate(words) if word.endswith("fairscale-ray")]) for words in lines
    )
    return [words[at[0] + 1 :] for words, at in starts if at and words[0] not in ("git", "cd", "pip")]


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert (ROOT / "docs" / "study-file.md").read_text() == generated + "\n", "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
    for name, *words in (words for _, text in blocks(page, "sh") for words in commands(text)):
        assert get_command(app).commands[name].make_context(name, words).params


@pytest.mark.parametrize("name", ["studies", "methods", "shortcuts", "features", "encoders"])
def test_study_fragments_are_valid(name, monkeypatch):
    monkeypatch.chdir(ROOT / "docs" / "examples")
    base = yaml.safe_load(blocks(ROOT / "docs" / "studies.md", "yaml")[0][1])
    for _, text in blocks(ROOT / "docs" / f"{name}.md", "yaml"):
        fragment = yaml.safe_load(text)
        assert study_arms(load_study(base | fragment | {"data": base["data"] | fragment.get("data", {})}))


def test_the_hospitals_seven_steps_print_what_the_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "docs" / "examples" / "hospital.py"))
    printed, quoted = "", 0
    for language, text in blocks(ROOT / "docs" / "hospital.md", "sh", "yaml", "text", "python"):
        if language == "yaml":
            Path("protocol.yaml").write_text(text)
        elif language == "sh":
            runs = [CliRunner().invoke(app, words, catch_exceptions=False) for words in commands(text)]
            printed = "".join(run.output for run in runs)
            assert not any(run.exit_code for run in runs), printed
        elif language == "text":
            assert [line for line in text.splitlines() if line not in printed] == []
            quoted += 1
        else:
            Path("example.py").write_text(text)
            calls = runpy.run_path("example.py")["calls"]["call_Effusion"]
            assert calls.equals(pd.read_csv("calls/repaired.csv", dtype=str)["call_Effusion"].astype("Int8"))
    assert quoted == 5


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.move(
        str(write_phantom(PhantomSettings(train=40, validation=20, test=30), 32, Location.of("."))), "my-data"
    )
    table = pd.read_csv("my-data/manifest.csv").rename(columns={"Opacity": "Pneumonia", "Nodule": "Effusion"})
    table.to_csv("my-data/manifest.csv", index=False)
    table.to_csv("manifest.csv", index=False)
    noise = np.random.default_rng(0).random((3, len(table)))
    scores = table.assign(mrn=table["patient"], **dict(zip(["vendor", "v1", "v2"], noise, strict=True)))
    scores.rename(columns={"Effusion": "effusion"}).to_csv("scores.csv", index=False)
    scores[["mrn", "Effusion", "vendor"]].to_excel("vendor.xlsx", index=False)
    scores[["mrn", "sex"]].drop_duplicates().rename(columns={"mrn": "PatientID"}).to_csv(
        "patients.csv", index=False
    )
    layouts.write_nih("nih", 10)


@pytest.mark.slow
def test_the_manual_runs_from_start_to_end(readers_files, no_ray):
    ran = set()
    for language, text in (
        each for name in IN_READING_ORDER for each in blocks(ROOT / "docs" / f"{name}.md", "sh", "python")
    ):
        if language == "python":
            Path("example.py").write_text(text)
            runpy.run_path("example.py")
        for words in commands(text) if language == "sh" else ():
            if words[0] != "ui":  # it serves until stopped; its own test opens it in a browser
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, (words, result.output)
                ran.add(words[0])
            if words[:2] == ["init", "my-data"]:  # what a reader leaves to run for hours
                study = yaml.safe_load(Path("study.yaml").read_text()) | SMALL
                Path("study.yaml").write_text(
                    yaml.safe_dump(study | {"data": study["data"] | {"image_size": 32}})
                )
    assert ran == {"init", "inspect", "run", "predict", "export", "audit", "explain"}
    assert Path("results/report.html").exists() and Path("maps/explain.html").exists()
