"""Each reader, on invented rows in its dataset's layout and on the real NIH tables."""

import shutil
from operator import itemgetter

import layouts
import local
import numpy as np
import pandas as pd
import pytest

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.load import load_mask

XRAY_WRITERS = {
    "mimic": layouts.write_mimic,
    "chexpert": layouts.write_chexpert,
    "chexpert-plus": layouts.write_chexpert_plus,
    "nih": layouts.write_nih,
}


@pytest.fixture
def build(tmp_path):
    def build(format, root=tmp_path / "data", keep=(), external=False, **settings):
        settings = DataSettings.parse({"format": format, "root": str(root), **settings})
        extra = {name: itemgetter(name) for name in keep}
        return local.cohort(settings, Location.of(tmp_path / "cache"), extra, external)

    return build


def excluded(cohort):
    return cohort.flow.query("attribute == 'all'").set_index("reason")["images"].iloc[1:].to_dict()


def edit(path, change):
    change(pd.read_csv(path, dtype=str)).to_csv(path, index=False)


@pytest.mark.parametrize("format", XRAY_WRITERS)
def test_an_xray_layout_gives_the_facts_it_was_written_from(format, build, tmp_path):
    facts = XRAY_WRITERS[format](tmp_path / "data", patients=30, size=16)
    cohort = build(format, keep=["view"], split={"official": True})
    frontal = facts[facts["view"] != "LATERAL"].sort_values("file", ignore_index=True)
    rows = cohort.rows
    assert list(rows["image"]) == list(frontal["file"])
    assert list(rows["path"]) == [str(tmp_path / "data" / file) for file in frontal["file"]]
    assert (rows["stamp"].notna()).all()
    for name in [*cohort.labels, "view", *set(cohort.attributes) - {"age"}]:
        assert list(rows[name]) == list(frontal[name]), name
    bands = pd.cut(frontal["age"], [0, 40, 60, 80, 200], right=False, labels=["<40", "40-59", "60-79", "80+"])
    assert list(rows["age"]) == list(bands)
    assert list(rows["split"] == "test") == list(frontal["split"] == "test")
    assert list(pd.factorize(rows["patient"])[0]) == list(pd.factorize(frontal["number"])[0])
    assert sum(excluded(cohort).values()) == len(facts) - len(frontal)


@pytest.mark.parametrize("format", XRAY_WRITERS)
def test_chexmask_rows_join_and_poor_masks_are_counted(format, build, tmp_path):
    facts = XRAY_WRITERS[format](tmp_path / "data", patients=20, size=32, chexmask=True)
    cohort = build(format, masks={"chexmask": "chexmask.csv"}, frontal_only=False)
    assert excluded(cohort) == {"mask quality (RCA) below 0.7": len(facts) // 20}
    row = cohort.rows.iloc[3]
    fact = facts.set_index("file").loc[row["image"]]
    seed = list(XRAY_WRITERS).index(format)
    drawn = layouts.draw_chest(32, [seed, fact["number"]], visit=fact["visit"])[1]
    assert np.array_equal(load_mask(row["mask"], (32, 32)), drawn > 0)
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*")}
    build(format, masks={"chexmask": "chexmask.csv", "least_rca": 0.1})
    assert written == {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*")}


def test_mimic_old_column_names_and_unpacked_tables(build, tmp_path):
    layouts.write_mimic(tmp_path / "data", patients=16, size=16)
    layouts.write_mimic(tmp_path / "old", patients=16, size=16, old_names=True)
    shutil.move(tmp_path / "old/hosp", tmp_path / "core")
    pd.read_csv(tmp_path / "core/patients.csv.gz").to_csv(tmp_path / "old/patients.csv", index=False)
    with pytest.raises(
        InputError, match=r"admissions\.csv\.gz, needed for race.*mimiciv.*data\.tables\.admissions"
    ):
        build("mimic", tmp_path / "old")
    old = build("mimic", tmp_path / "old", tables={"admissions": "../core/admissions.csv.gz"})
    assert old.rows.drop(columns=["path", "stamp"]).equals(
        build("mimic").rows.drop(columns=["path", "stamp"])
    )


def test_mimic_conflicting_and_unknown_races(build, tmp_path):
    layouts.write_mimic(tmp_path / "data", patients=16, size=16)
    later = pd.DataFrame(
        {
            "subject_id": ["10000000", "10000131", "10000131"],
            "race": ["ASIAN - KOREAN", "UNKNOWN", "WHITE - RUSSIAN"],
            "admittime": "2160-01-01 00:00:00",
        }
    )
    edit(tmp_path / "data/hosp/admissions.csv.gz", lambda table: pd.concat([later, table]))

    def races(**settings):
        return build("mimic", **settings).rows.fillna({"race": "none"}).groupby("patient")["race"].first()

    assert list(races()[:2]) == ["none", "White"]
    assert list(races(race_conflicts="first")[:2]) == ["White", "White"]
    assert excluded(build("mimic", race_conflicts="drop"))["admissions disagree on race"] == 2
    assert races(recode={"race": {"asian - korean": None}}).iloc[0] == "White"
    edit(tmp_path / "data/hosp/admissions.csv.gz", lambda table: table.replace("UNKNOWN", "NEW WORD"))
    with pytest.raises(InputError, match=r"'NEW WORD'.*data\.recode\.race"):
        races()


def test_mimic_studies_without_labels_are_counted(build, tmp_path):
    layouts.write_mimic(tmp_path / "data", patients=16, size=16)
    edit(tmp_path / "data/mimic-cxr-2.0.0-chexpert.csv.gz", lambda table: table.drop(index=1))
    assert excluded(build("mimic"))["no labels"] == 1


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("any-race", ["Hispanic", "White", "Hispanic", "Black", "none"]),
        ("other-races", ["none", "White", "Hispanic", "none", "none"]),
        ("ignore", ["White", "White", "Other", "Black", "none"]),
    ],
)
def test_chexpert_race_and_ethnicity(rule, expected, build, tmp_path):
    layouts.write_chexpert(tmp_path / "data", patients=5, size=16)
    pd.DataFrame(
        {
            "PATIENT": [f"patient0000{number}" for number in range(1, 6)],
            "PRIMARY_RACE": ["White", "White or Caucasian", "Other, Hispanic", "Black, non-Hispanic", None],
            "ETHNICITY": ["Hispanic/Latino", "Not Hispanic", "Hispanic", "Unknown", None],
        }
    ).to_excel(tmp_path / "data/CHEXPERT DEMO.xlsx", index=False)
    rows = build("chexpert", hispanic=rule).rows.fillna({"race": "none"})
    assert list(rows.groupby("patient")["race"].first()) == expected


def test_an_external_cohort_takes_the_studys_label_names(build, tmp_path):
    facts = layouts.write_nih(tmp_path / "data", patients=9, size=16, kaggle_folders=True).sort_values("file")
    labels = {"Pleural Effusion": "Effusion", "Lung Opacity": None}
    rows = build("nih", external=True, labels=list(labels), label_map=labels).rows
    assert list(rows["image"]) == list(facts["file"])
    assert list(rows["Pleural Effusion"]) == list(facts["Effusion"])
    assert rows["Lung Opacity"].isna().all()
    assert set(rows["split"]) == {"test"}
    with pytest.raises(InputError, match=r"no label 'Pleural Effusion'.*label_map"):
        build("nih", labels=["Pleural Effusion"])


def test_two_different_copies_of_the_images_are_not_guessed_between(build, tmp_path):
    layouts.write_nih(tmp_path / "data/large", patients=6, size=32)
    layouts.write_nih(tmp_path / "data/small", patients=6, size=16)
    with pytest.raises(InputError, match=r"data\.tables\.entries"):
        build("nih")
    (tmp_path / "data/large/Data_Entry_2017_v2020.csv").unlink()
    with pytest.raises(InputError, match=r"data\.images"):
        build("nih")
    assert build("nih", images="large").rows["image"].str.startswith("large/images/").all()


def test_adni_keeps_the_most_processed_scan_of_ad_and_cn(build, tmp_path):
    facts = layouts.write_adni(tmp_path / "data", patients=14, size=12, tissue_maps=True)
    masks = {"folder": ".", "names": ["c1{name}", "c2{name}"]}
    cohort = build("adni", attributes=["sex", "age:76", "race"], masks=masks)
    kept = facts[(facts["group"] != "LMCI") & facts["description"].str.endswith("Scaled")].sort_values("file")
    assert list(cohort.rows["image"]) == list(kept["file"])
    assert list(cohort.rows["AD"]) == list(kept["group"] == "AD")
    assert list(cohort.rows["age"] == "76+") == list(kept["age"] > 75)
    assert list(cohort.rows["race"]) == list(kept["race"].replace("Hispanic", "Other"))
    assert [path.split("/")[-1][:7] for path in cohort.rows["mask"][0].split("|")] == ["c1ADNI_", "c2ADNI_"]
    assert excluded(cohort)["enrolled as none of AD, CN"] == (facts["group"] == "LMCI").sum()
    assert build("adni", labels=["MCI"]).rows["MCI"].sum() == 3


def test_adni_search_export_with_bare_ids(build, tmp_path):
    layouts.write_adni(tmp_path / "data", patients=8, size=12)
    expected = build("adni").rows
    table = pd.read_csv(tmp_path / "data/Invented_1_31_2025.csv")
    (tmp_path / "data/Invented_1_31_2025.csv").unlink()
    table["Image Data ID"] = table["Image Data ID"].str[1:]
    names = {"Image Data ID": "Image ID", "Subject": "Subject ID", "Group": "Research Group"}
    table.rename(columns=names).to_csv(tmp_path / "data/idaSearch_2_01_2025.csv", index=False)
    assert build("adni").rows.equals(expected)


def test_the_real_nih_copy_with_jpegs_in_place_of_pngs(build, shared_data):
    cohort = build("nih", shared_data / "nih", split={"test_patients": "../nih-scores.csv"})
    scores = pd.read_csv(shared_data / "nih-scores.csv").sort_values("image")
    tested = cohort.rows[cohort.rows["split"] == "test"]
    assert (len(cohort.rows), cohort.rows["patient"].nunique()) == (3865, 2510)
    assert (cohort.rows["stamp"].notna()).all()
    assert list(tested["image"]) == list("images/" + scores["image"].str.replace(".png", ".jpg"))
    assert list(tested["No Finding"]) == list(scores["no_finding"])


def test_kaggles_nih_table(build, shared_data):
    cohort = build("nih", shared_data / "nih-originals", tables={"entries": "kaggle_sample_labels.csv.gz"})
    assert len(cohort.rows) == 5605
    assert excluded(cohort) == {"age outside 0 to 110": 1}
    assert cohort.rows.set_index("image").loc["images/00000013_005.png", ["patient", "age"]].tolist() == [
        "13",
        "60-79",
    ]


def test_table_1_of_kwasniewska_and_szankin(build, shared_data):
    published = pd.DataFrame(
        [[1612, 585, 1797, 4164, 838, 1181, 128, 1193], [2603, 508, 2158, 5383, 1301, 1524, 194, 1001]],
        ["Female", "Male"],
        "Atelectasis Cardiomegaly Effusion Infiltration Mass Nodule Pneumonia Pneumothorax".split(),  # noqa: SIM905
    )
    labels = [*published.columns, "No Finding"]
    rows = build(
        "nih",
        shared_data / "nih-originals",
        tables={"entries": "full_Data_Entry_2017_v2020.csv.gz"},
        labels=labels,
        single_label=True,
        only_findings=labels,
        cap={"No Finding": 10361},
    ).rows
    counts = rows.groupby("sex")[labels].sum()
    assert counts[published.columns].to_numpy().tolist() == published.to_numpy().tolist()
    assert (len(rows), counts["No Finding"].sum()) == (36531, 10361)
    assert abs(counts.loc["Female", "No Finding"] - 4550) < 3 * 46  # the SD of a random draw
