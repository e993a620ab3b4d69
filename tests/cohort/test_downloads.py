"""`init`, then reading the cohort, on invented rows in the layouts of public datasets that have no reader."""

import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom.data import get_testdata_file

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cohort.build import list_cohort
from fairscale_ray.common.storage import Location
from fairscale_ray.study.loading import load_study

COUNT = 60
N = np.arange(COUNT)
SEX, AGE, ILL = np.where(N // 2 % 2, "male", "female"), 20 + N // 2 * 2, (N % 3 == 0).astype(int)
DX, PATIENT = np.array(["mel", "nv", "bcc"])[N % 3], [f"IP_{number // 2}" for number in N]
IDS = [f"ISIC_{number:07}" for number in N]


def write(root, files, tables):
    for at, name in enumerate(files):
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith((".png", ".jpg")):
            side = 16 if "small" in name else 24
            Image.fromarray(np.random.default_rng(at).integers(0, 256, (side, side, 3), np.uint8)).save(file)
        elif name.endswith(".nii"):
            nib.save(nib.Nifti1Image(np.ones((8, 8, 8), np.float32), np.eye(4)), file)
        else:
            dataset, at = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False)), at % COUNT
            dataset.update(
                {"PatientID": PATIENT[at], "PatientSex": SEX[at][0].upper(), "PatientAge": f"{AGE[at]:03}Y"}
            )
            dataset.ViewPosition = ["AP", "PA"][at % 2]
            dataset.save_as(file)
    for name, columns in tables.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_csv(root / name, index=False)
    return root


def read(tmp_path, files, tables, answers=()):
    made = fairscale_ray.init(write(tmp_path / "data", files, tables), out=tmp_path / "study.yaml")
    return made, cohort(tmp_path, answers)


def cohort(tmp_path, answers=()):
    return list_cohort(
        load_study(tmp_path / "study.yaml", overrides=answers).data, Location.of(tmp_path / "work")
    ).cohort


def repeated(columns, times):
    return pd.DataFrame(columns).loc[N.repeat(times)].reset_index(drop=True)


LESION = {"data.columns.patient": "lesion_id"}
ALONE = {"data.one_row_per_patient": True}
# Files, tables, the answer to the question of patients, a label that is ILL, and the attributes.
LAYOUTS = {
    "PAD-UFES-20": (
        [f"imgs_part_{n % 3}/{name}.png" for n, name in enumerate(IDS)],
        {
            "metadata.csv": {
                "patient_id": PATIENT,
                "smoke": N % 2 == 0,
                "age": AGE,
                "gender": SEX,
                "fitspatrick": N % 4 + 1.0,
                "diagnostic": DX,
                "img_id": [f"{name}.png" for name in IDS],
                "biopsed": N % 5 == 0,
            }
        },
        {},
        "mel",
        ("sex", "age", "skin_type"),
    ),
    "HAM10000": (
        [f"HAM10000_images_part_{n % 2}/{name}.jpg" for n, name in enumerate(IDS)],
        {
            "HAM10000_metadata.csv": {
                "lesion_id": PATIENT,
                "image_id": IDS,
                "dx": DX,
                "dx_type": SEX[::-1],
                "age": AGE * 1.0,
                "sex": SEX,
            },
            "hmnist_8_8_L.csv": {"pixel0": N, "label": N % 3},
        },
        LESION,
        "mel",
        ("sex", "age"),
    ),
    "ISIC 2019": (
        [f"Training_Input/{name}.jpg" for name in IDS],
        {
            "GroundTruth.csv": {"image": IDS, "MEL": ILL * 1.0, "NV": 1.0 - ILL, "UNK": 0.0},
            "Metadata.csv": {
                "image": IDS[::-1],
                "age_approx": AGE[::-1],
                "lesion_id": PATIENT[::-1],
                "sex": SEX[::-1],
            },
        },
        LESION,
        "MEL",
        ("sex", "age"),
    ),
    "ISIC 2020": (
        [*(f"jpeg/train/{name}.jpg" for name in IDS), *(f"jpeg/test/T{n}.jpg" for n in range(30))],
        {
            "train.csv": {
                "image_name": IDS,
                "patient_id": PATIENT,
                "sex": SEX,
                "age_approx": AGE,
                "diagnosis": DX,
                "target": ILL,
            },
            "test.csv": {"image_name": [f"T{n}" for n in range(30)], "sex": "male"},
        },
        {},
        "target",
        ("sex", "age"),
    ),
    "Fitzpatrick17k": (
        [f"data/finalfitz17k/{name}.jpg" for name in IDS],
        {
            "fitzpatrick17k.csv": {
                "md5hash": IDS,
                "fitzpatrick_scale": np.array([-1, 1, 2, 5])[N % 4],
                "fitzpatrick_centaur": 2,
                "label": [f"disease {n % 20}" for n in N],
                "three_partition_label": np.where(ILL, "malignant", "benign"),
            }
        },
        ALONE,
        "malignant",
        ("skin_type",),
    ),
    "DDI": (
        [f"{n + 1:06}.png" for n in N],
        {
            "ddi_metadata.csv": {
                "DDI_ID": N + 1,
                "DDI_file": [f"{n + 1:06}.png" for n in N],
                "skin_tone": np.array([12, 34, 56, 56])[N % 4],
                "malignant": ILL == 1,
                "disease": DX,
            }
        },
        ALONE,
        "malignant",
        ("skin_type",),
    ),
    "ODIR": (
        [f"{folder}/{name}.jpg" for folder in ("ODIR-5K/Training Images", "small_images") for name in IDS],
        {
            "full_df.csv": {
                "ID": N // 2,
                "Patient Age": AGE,
                "Patient Sex": SEX,
                "Left-Fundus": [f"{IDS[n // 2 * 2]}.jpg" for n in N],
                "N": N % 2,
                "filepath": [f"../input/{name}.jpg" for name in IDS],
                "labels": np.where(ILL, "['D']", "['N']"),
                "filename": [f"{name}.jpg" for name in IDS],
            }
        },
        {"data.columns.patient": "ID"},
        "D",
        ("sex", "age"),
    ),
    "VinDr-CXR": (
        [f"train/{name}.dicom" for name in IDS],
        {
            "annotations/image_labels_train.csv": repeated(
                {"image_id": IDS, "Nodule": ILL, "Edema": N % 2}, 3
            ).assign(rad_id="R1", Nodule=lambda rows: rows["Nodule"].mask(rows.index % 3 == 0, 1))
        },
        {},
        "Nodule",
        ("sex", "age", "view"),
    ),
    "RSNA pneumonia": (
        [f"stage_2_train_images/{name}.dcm" for name in IDS],
        {
            "stage_2_train_labels.csv": repeated({"patientId": IDS, "Target": ILL}, 1 + ILL).assign(
                x=lambda rows: rows.index * 1.5
            )
        },
        {},
        "Target",
        ("sex", "age", "view"),
    ),
    "PadChest": (
        [f"{n % 3}/{name}.png" for n, name in enumerate(IDS)],
        {
            "PADCHEST_labels.csv.gz": {
                "ImageID": [f"{name}.png" for name in IDS],
                "PatientID": PATIENT,
                "PatientSex_DICOM": SEX,
                "MethodLabel": np.where(N % 2, "RNN_model", "Physician"),
                "Labels": np.where(ILL, "['pneumonia', ' scoliosis']", "['normal']"),
            }
        },
        {},
        "pneumonia",
        ("sex",),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_image_gets_its_own_label_and_groups(tmp_path, name):
    files, tables, answer, label, attributes = LAYOUTS[name]
    made, found = read(tmp_path, files, tables, answer)
    rows = found.rows.sort_values("image", key=lambda images: images.str.rpartition("/")[2])
    assert found.attributes == attributes and rows["stamp"].notna().all()
    assert list(rows[label]) == list(ILL)
    assert "sex" not in rows or list(rows["sex"].str.lower()) == list(SEX)
    assert any("whose image each is" in note for note in made.notes) == bool(answer)
    if answer:
        with pytest.raises(InputError, match="Which column says whose image each is"):
            cohort(tmp_path)


@pytest.mark.parametrize(
    "top", [["Age", "Gender", "Diagnosis", "IOP", None], [None, None, None, "IOP", None]]
)
def test_papila_pairs_each_eye_with_its_own_sheet(tmp_path, top):
    files = [f"Papila/FundusImages/RET{n + 2:03}{eye}.jpg" for n in N for eye in ("OD", "OS")]
    root = write(tmp_path / "data", [*files, *(name.replace("FundusImages", "small") for name in files)], {})
    diagnoses = {"od": N % 3, "os": N // 2 % 3}
    for eye, codes in diagnoses.items():
        header = [[None, *top], [None, "Age", "Gender", "Diagnosis", "Pneumatic", "Perkins"], ["ID"]]
        rows = [[f"#{n + 2:03}", AGE[n], n % 2, codes[n], 14, None] for n in N]
        pd.DataFrame(header + rows).to_excel(root / f"patient_data_{eye}.xlsx", index=False, header=False)
    fairscale_ray.init(root, out=tmp_path / "study.yaml")
    assert load_study(tmp_path / "study.yaml").data.preprocessing.is_colour
    rows = cohort(tmp_path).rows
    assert {row.image: (row.patient, row.sex, row.Glaucoma) for row in rows.itertuples()} == {
        f"Papila/FundusImages/RET{n + 2:03}{eye.upper()}.jpg": (
            f"{n + 2}",
            ["Male", "Female"][n % 2],
            codes[n],
        )
        for eye, codes in diagnoses.items()
        for n in N[codes < 2]
    }


def test_repeats_are_counted_and_must_agree(tmp_path):
    _, found = read(tmp_path, *LAYOUTS["RSNA pneumonia"][:2])
    assert found.flow.query("attribute == 'all'")["images"].tolist() == [COUNT + ILL.sum(), ILL.sum()]
    file = tmp_path / "data/stage_2_train_labels.csv"
    file.write_text(file.read_text() + f"{IDS[1]},1,0\n")
    with pytest.raises(InputError, match=r"1 image\(s\) are listed twice, and differ in Target"):
        cohort(tmp_path)
    assert cohort(tmp_path, {"data.repeats": "any"}).rows["Target"].sum() == ILL.sum() + 1


def test_a_folder_of_dicom_files_gets_its_table_from_their_headers(tmp_path):
    files = [f"{'pneumonia' if ILL[n] else 'normal'}/1.2.840.{n}" for n in N]
    made, found = read(tmp_path, files, {})
    assert (found.labels, found.attributes, made.images) == (
        ("normal", "pneumonia"),
        ("sex", "age", "view"),
        COUNT,
    )
    assert found.rows.set_index("image").loc[files, ["patient", "pneumonia"]].values.tolist() == [
        *map(list, zip(PATIENT, ILL, strict=True))
    ]


def test_a_drafted_table_counts_the_files_that_it_takes_for_masks(tmp_path):
    root = write(
        tmp_path / "data", [f"{folder}/{name}.png" for folder in ("scans", "with_mask") for name in IDS], {}
    )
    made = fairscale_ray.init(root, out=tmp_path / "study.yaml")
    assert made.images == COUNT and any(f"leaves out {COUNT} file(s)" in note for note in made.notes)


@pytest.mark.parametrize(("volumes", "expected"), [(1, False), (COUNT, True)])
def test_most_files_decide_whether_a_study_is_of_volumes(tmp_path, volumes, expected):
    root = write(
        tmp_path / "data", [f"{name}.{'nii' if n < volumes else 'png'}" for n, name in enumerate(IDS)], {}
    )
    made = fairscale_ray.init(root, out=tmp_path / "study.yaml")
    assert load_study(made.study).data.volumetric == expected and "Fill in its patient" in made.notes[0]


def test_masks_with_their_images_names_are_never_taken_for_them(tmp_path):
    files = [
        f"{folder}/{name}.{kind}"
        for folder, kind in (("images", "jpg"), ("leftMask", "png"), ("rightMask", "png"))
        for name in IDS
    ]
    table = {"labels.csv": {"id": IDS, "subject": PATIENT, "M/F": SEX, "tb": ILL}}
    _, found = read(
        tmp_path,
        files,
        table,
        {"data.masks": {"folder": ".", "names": ["leftMask/{name}", "rightMask/{name}"]}},
    )
    assert found.rows["image"].str.startswith("images/").all()
    assert found.rows["mask"][0] == "|".join(
        f"{tmp_path}/data/{side}Mask/{IDS[0]}.png" for side in ("left", "right")
    )


@pytest.fixture
def classes(tmp_path):
    def with_column(cells, **data):
        write(
            tmp_path,
            [f"{name}.png" for name in IDS],
            {"manifest.csv": {"path": IDS, "patient": PATIENT, "sex": SEX, "dx": cells}},
        )
        study = load_study({"data": {"root": str(tmp_path), "labels": ["dx"], "attributes": ["sex"], **data}})
        return list_cohort(study.data, Location.of(tmp_path / "work")).cohort

    return with_column


def test_classes_are_found_whatever_their_spelling_and_a_blank_is_counted(classes):
    found = classes([" MEL", "Nv.", "n/a", *DX[3:]])
    assert found.labels == ("bcc", "mel", "nv") and list(found.rows["mel"]) == list(np.delete(ILL, 2))
    assert found.flow.query("attribute == 'all'")[["reason", "images"]].values.tolist()[1] == ["no class", 1]


def test_recode_merges_classes_or_makes_a_label_of_them(classes):
    assert classes(DX, recode={"dx": {"bcc": "cancer", "mel": "cancer"}}).labels == ("cancer", "nv")
    assert list(classes(DX, recode={"dx": {"mel": 1, "nv": 0, "bcc": 0}}).rows["dx"]) == list(ILL)


@pytest.mark.parametrize(
    ("cells", "data", "words"),
    [
        (["yess", *np.where(ILL, "yes", "no")[1:]], {}, "'yess' is not a label"),
        (N % 3, {}, "'2' is not a label"),
        (["mel|nv", *DX[1:]], {}, "list_column"),
        (DX, {"class_column": "dx", "labels": ["mel", "nv"]}, "classes that data.labels lacks: bcc"),
    ],
)
def test_what_could_be_a_slip_never_becomes_a_class(classes, cells, data, words):
    with pytest.raises(InputError, match=words):
        classes(cells, **data)
