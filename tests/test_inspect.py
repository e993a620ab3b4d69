import re

import layouts
import numpy as np
import pandas as pd
import pytest

from fairscale_ray.analysis.gallery import phantom_gallery
from fairscale_ray.cohort.phantom import COLLARBONES
from fairscale_ray.commands.inspect import inspect
from fairscale_ray.imaging.settings import Preprocessing

QUICK = {"shuffles": 9999, "gallery": 1, "images_per_class": 40}


def text_of(report):
    return re.sub(r"data:image/[^\"]*", "", report.read_text())


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    out = tmp_path_factory.mktemp("inspected")
    data = {"format": "phantom", "image_size": 32, "attributes": ["sex"], "equalize": False}
    data["phantom"] = {"train": 200, "validation": 20, "test": 30}
    data["thin"] = [{"attribute": "sex", "group": "Male", "label": "Nodule", "keep": 0.9}]
    return out, inspect({"data": data, "inspect": QUICK}, out)


def test_the_planted_tie_and_the_small_groups_are_reported(phantom):
    out, found = phantom
    written = pd.read_csv(out / "dependence.csv")
    assert list(written["dependent_in_training"]) == [True, False]
    assert list(written["auroc"]) == pytest.approx(list(found.dependence["auroc"]))
    assert "Opacity on sex." in text_of(out / "inspect.html")
    trained = found.prevalence.query("split == 'train' and label == 'Opacity'").set_index("group")[
        "prevalence"
    ]
    (tie,) = found.ties
    shown = re.search(
        r"Opacity is more common in the Male group \((.*)%\) than in the Female group \((.*)%\)", tie
    )
    assert list(map(float, shown.groups())) == pytest.approx(list(100 * trained[["Male", "Female"]]), abs=4)
    assert any("Nodule" in caution and "no verdict" in caution for caution in found.cautions)


def test_every_image_is_in_a_split_or_counted_as_thinned(phantom):
    out, found = phantom
    totals = found.cohort.query("attribute == 'all'").set_index("split")["images"]
    assert totals.sum() == found.flow["images"][0]
    assert totals["thinned"] > 0
    assert "Thinned" in text_of(out / "inspect.html")


def test_the_difference_image_shows_the_planted_cue(phantom):
    men = next(each for each in phantom[1].class_images if each.name == "sex: Male")
    brightest_row = men.difference.mean(axis=1).argmax()
    assert np.linspace(-1, 1, 32)[brightest_row] == pytest.approx(COLLARBONES[0], abs=0.1)


def test_the_report_is_offline_and_names_no_patient_or_file(phantom):
    out, _ = phantom
    assert not re.search(rf"\bP\d+|\.png|https?://|{re.escape(str(out))}", text_of(out / "inspect.html"))
    assert sorted(path.name for path in out.glob("patient-images/gallery/[!.]*")) == ["1.png", "images.csv"]


def test_each_gallery_picture_is_its_own_and_none_is_blank():
    gallery = phantom_gallery(Preprocessing(equalize=True))
    assert {"clahe", "mask", "crop", "rotation", "shear", "scale", "fisheye"} < set(gallery)
    assert len({picture.tobytes() for picture in gallery.values()}) == len(gallery)
    assert min(picture.std() for picture in gallery.values()) > 20


@pytest.mark.slow
def test_users_text_stays_text_and_missing_files_are_announced(tmp_path):
    facts = layouts.write_nih(tmp_path / "data", patients=90, size=16)
    label, group = "<b>$\\frac{a$</b>", "=<script>$x^$"
    table = {"path": facts["file"], "patient": facts["number"], label: facts["Effusion"]}
    table["site"] = np.where(facts["number"] < 3, "rare", np.where(facts["number"] % 2, group, "Label"))
    pd.DataFrame(table).to_csv(tmp_path / "data/manifest.csv", index=False)
    (tmp_path / "data" / facts["file"][0]).unlink()
    (tmp_path / "data" / facts["file"][1]).write_bytes(b"not an image")
    data = {"labels": [label], "attributes": ["site"], "image_size": 16, "split": {"folds": 3}}
    found = inspect({"data": data, "inspect": QUICK | {"shuffles": 99}}, tmp_path / "out", tmp_path / "data")
    page = text_of(tmp_path / "out/inspect.html")
    assert page.count("<script>") == 1  # its own
    assert "&lt;b&gt;$" in page
    assert "'=<script>" in (tmp_path / "out/prevalence.csv").read_text()
    assert "hidden" in page.split(">rare<")[1].split("</tr>")[0]
    assert "site: rare" not in [each.name for each in found.class_images]
    assert found.cautions[0].startswith("1 of the 120 image files")
    assert (
        found.cautions[1].startswith("1 of the 119 image files cannot be read")
        and facts["file"][1] in found.cautions[1]
    )
    assert page.index("Unreadable images") < page.index("Too small") and facts["file"][1] not in page
    assert "shuffles are too few" in found.cautions[-1]


@pytest.mark.slow
def test_volumes(tmp_path):
    layouts.write_adni(tmp_path / "data", patients=50, size=16, tissue_maps=True)
    data = {"format": "adni", "image_size": 16, "masks": {"folder": ".", "names": ["c1{name}", "c2{name}"]}}
    found = inspect({"data": data, "inspect": QUICK}, tmp_path / "out", tmp_path / "data")
    men = next(each for each in found.class_images if each.name == "sex: Male")
    assert men.difference.mean(axis=1).argmax() < 5  # the cue is frontal, and the face is up
    assert "middle axial slice" in text_of(tmp_path / "out/inspect.html")


def test_a_label_with_too_few_positives_to_show_still_gets_a_report(tmp_path):
    data = {
        "format": "phantom",
        "image_size": 16,
        "labels": ["Nodule"],
        "phantom": {"train": 14, "validation": 2, "test": 2},
    }
    found = inspect({"data": data, "inspect": QUICK}, tmp_path)
    assert found.cautions and "Age by label" in text_of(tmp_path / "inspect.html")
