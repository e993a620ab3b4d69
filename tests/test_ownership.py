"""No command replaces or deletes what it did not write."""

import shutil

import pytest
from driving import study_file
from scored_cohorts import audited, scored_table

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.results.ownership import RECORDS, Output


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refused(folder, name, command):
    before = contents(folder)
    with pytest.raises(InputError, match=f"already holds {name}"):
        command()
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["report.html", "metrics.csv", "gaps.tex"])
def test_an_audit_leaves_a_users_file_and_writes_nothing(tmp_path, name):
    (tmp_path / name).write_text("my own work")
    refused(tmp_path, name, lambda: audited(scored_table(50), out=tmp_path))


def test_an_audit_replaces_its_own_files_until_they_are_edited(tmp_path):
    audited(scored_table(50), out=tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    audited(scored_table(60), out=moved)
    shutil.rmtree(moved / RECORDS)  # as 0.1.0 left it
    audited(scored_table(70), out=moved)
    assert ",140,70," in (moved / "metrics.csv").read_text()
    with (moved / "gaps.csv").open("a") as file:
        file.write("my comment")
    refused(moved, "gaps.csv", lambda: audited(scored_table(50), out=moved))


def test_a_file_is_still_known_if_its_writer_dies_between_the_record_and_the_file(tmp_path):
    file = Output.folder(tmp_path, "audit") / "table.csv"
    file.write_text("first")
    file.write_text("second")
    (tmp_path / "table.csv").write_text("first")
    file.write_text("third")
    assert (tmp_path / "table.csv").read_text() == "third"


@pytest.mark.parametrize("name", ["inspect.html", "cohort.csv", "work/notes.txt"])
def test_inspect_leaves_a_users_file_and_writes_nothing(tmp_path, name):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("my own work")
    refused(
        tmp_path / "out",
        name.split("/")[0],
        lambda: fairscale_ray.inspect(study_file(tmp_path), tmp_path / "out"),
    )


@pytest.mark.slow
def test_inspecting_again_keeps_what_a_user_put_in_the_gallery(tmp_path):
    study, out = study_file(tmp_path), tmp_path / "out"
    fairscale_ray.inspect(study, out)
    (out / "patient-images/gallery/favourite.png").write_text("mine")
    fairscale_ray.inspect(study, out)
    for records in list(out.rglob(RECORDS)):  # as 0.1.0 left it
        shutil.rmtree(records)
    (out / "splits.csv").unlink()
    fairscale_ray.inspect(study, out, overrides={"inspect.gallery": 1})
    assert sorted(file.name for file in out.glob("patient-images/gallery/*.png")) == [
        "1.png",
        "favourite.png",
    ]


@pytest.mark.parametrize(
    "name", ["report.html", "metrics.csv", "run.json", "mlflow.db", "models/best.pt", "ray.log"]
)
def test_run_leaves_a_users_file_and_writes_nothing(tmp_path, name):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("my own work")
    refused(
        tmp_path / "out",
        name.split("/")[0],
        lambda: fairscale_ray.run(study_file(tmp_path), tmp_path / "out"),
    )


def test_run_does_not_replace_an_audit(tmp_path):
    audited(scored_table(50), out=tmp_path / "out")
    refused(
        tmp_path / "out", "report.html", lambda: fairscale_ray.run(study_file(tmp_path), tmp_path / "out")
    )
