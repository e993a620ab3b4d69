import layouts
import local
import pandas as pd
import pytest
import yaml

from fairscale_ray.commands.init import init
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.study.loading import load_study, recipe_path, recipes

WRITERS = {
    "mimic": layouts.write_mimic,
    "chexpert": layouts.write_chexpert,
    "chexpert-plus": layouts.write_chexpert_plus,
    "nih": layouts.write_nih,
    "adni": layouts.write_adni,
}


@pytest.mark.parametrize("format", WRITERS)
def test_each_layout_is_recognised_and_its_study_builds_a_cohort(format, tmp_path):
    root = tmp_path / "scans: é #1, {new}"
    facts = WRITERS[format](root, patients=10, size=12)
    result = init(root, out=tmp_path / "study.yaml")
    assert (result.format, result.images, result.notes) == (format, len(facts), ())
    study = load_study(result.study)
    assert (study.name, study.data.root) == (root.name, str(root))
    assert (local.cohort(study.data, Location.of(tmp_path)).rows["stamp"].notna()).all()


def test_missing_files_are_named_with_their_source(tmp_path):
    layouts.write_mimic(tmp_path / "data", patients=6, size=12)
    for name in ("hosp/admissions.csv.gz", "mimic-cxr-2.0.0-metadata.csv.gz"):
        (tmp_path / "data" / name).unlink()
    result = init(tmp_path / "data", out=tmp_path / "study.yaml")
    assert list(result.missing["file"]) == ["mimic-cxr-2.0.0-metadata.csv.gz", "admissions.csv.gz"]
    assert "physionet.org/content/mimiciv" in result.notes[1]
    assert load_study(result.study).data.attributes == ("sex", "age")


def test_the_columns_of_ones_own_table_are_guessed(tmp_path):
    table = {"File Name": ["a.nii.gz", "b.nii.gz"], "MRN": [0, 1], "Gender": ["F", "M"], "AGE": [50, 60]}
    table |= {"no": ["yes", "no"], "Mass, left: #2": [1, 0], "scanner": ["A", "B"]}
    pd.DataFrame(table).to_csv(tmp_path / "manifest.csv", index=False)
    data = load_study(init(tmp_path, out=tmp_path / "study.yaml").study).data
    assert data.columns == {"path": "File Name", "patient": "MRN", "sex": "Gender"}
    assert (data.labels, data.attributes, data.shape) == (
        ("no", "Mass, left: #2"),
        ("sex", "age"),
        (96, 96, 96),
    )


def test_nothing_is_overwritten_and_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        init(tmp_path, out=tmp_path / "study.yaml")
    (tmp_path / "study.yaml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        init(tmp_path, out=tmp_path / "study.yaml")
    assert (tmp_path / "study.yaml").read_text() == "mine"


def test_a_recipe_changes_in_its_root_alone(tmp_path):
    layouts.write_nih(tmp_path / "data", patients=3, size=12)
    originals = {name: recipe_path(name).read_text() for name in recipes()}
    originals = {name: text for name, text in originals.items() if "root" in yaml.safe_load(text)["data"]}
    assert originals
    for name, original in originals.items():
        result = init(tmp_path / "data", name, tmp_path / f"{name}.yaml")
        written, expected = (tmp_path / f"{name}.yaml").read_text(), yaml.safe_load(original)
        expected["data"]["root"] = str(tmp_path / "data")
        assert yaml.safe_load(written) == expected
        assert written.count("#") == original.count("#")
        assert any("looks like nih" in note for note in result.notes) == (
            expected["data"].get("format") != "nih"
        )


def test_a_small_cohort_gets_a_frozen_encoder_and_folds_unless_it_states_its_split(tmp_path):
    table = pd.DataFrame({"path": ["a.png", "b.png"], "patient": [0, 1], "sex": ["F", "M"], "Mass": [1, 0]})
    for name, manifest, folds in (
        ("drawn", table, 5),
        ("stated", table.assign(Split=["train", "test"]), None),
    ):
        manifest.to_csv(tmp_path / "manifest.csv", index=False)
        study = load_study(init(tmp_path, out=tmp_path / f"{name}.yaml").study)
        assert study.model.frozen and study.data.split.folds == folds
        assert 0 < study.train.learning_rate < 1e-4  # so that `frozen: false` is the only edit
