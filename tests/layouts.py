"""Small invented cohorts in each dataset's documented layout.

The pictures are phantoms: men have the sex cue, and each finding of `VISIBLE` (for ADNI, AD) casts a
shadow, so a network can learn them. Other findings are random. Each writer returns the facts it drew,
a row per image, for tests to compare with.
"""

from pathlib import Path

import cv2
import nibabel
import numpy as np
import pandas as pd

from fairscale_ray.cohort.formats import CHEXPERT_FINDINGS, NIH_FINDINGS
from fairscale_ray.cohort.phantom import draw_brain, draw_chest

VISIBLE = ("Pleural Effusion", "Pneumothorax")  # NIH calls the first Effusion; No Finding is neither
RACES = ("White", "Black", "Asian", "Hispanic")


def invent(patients, seed, findings=CHEXPERT_FINDINGS):
    """Every third patient has a second study. Sex, race and the published split rotate evenly."""
    random = np.random.default_rng(seed)
    number = np.repeat(np.arange(patients), 1 + (np.arange(patients) % 3 == 0))
    facts = pd.DataFrame({"number": number})
    facts["visit"] = facts.groupby("number").cumcount()
    facts["sex"] = np.array(["Female", "Male"])[number % 2]
    facts["race"] = np.array(RACES)[number // 2 % 4]
    facts["age"] = random.integers(20, 88, patients)[number] + facts["visit"]
    facts["split"] = np.array(["train", "train", "train", "validation", "test"])[number % 5]
    facts["view"] = random.choice(["AP", "PA"], len(facts))
    well = random.random(len(facts)) < 0.3
    for finding in findings:
        share = 0.55 if finding in (*VISIBLE, "Effusion") else 0.25
        facts[finding] = ((random.random(len(facts)) < share) & ~well).astype(int)
    shown = [name for name in (*VISIBLE, "Effusion") if name in findings]
    facts.loc[~well & (facts[shown].sum(axis=1) == 0), "Pneumothorax"] = 1
    facts["No Finding"] = well.astype(int)
    return facts


def with_laterals(facts):
    """Every fourth study also has a lateral view."""
    return pd.concat([facts, facts.iloc[::4].assign(view="LATERAL")], ignore_index=True)


def run_lengths(mask):
    """CheXmask's encoding: starts from 1, row-major."""
    edges = np.flatnonzero(np.diff(np.concatenate([[0], mask.ravel() > 0, [0]])))
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges.reshape(-1, 2))


def write_chests(root, facts, size, seed, chexmask, id_column, ids):
    """Draws `facts.file`. With `chexmask`, writes chexmask.csv, in which every 20th mask is poor."""
    rows = []
    for position, row in enumerate(facts.to_dict("records")):
        sick = (row.get("Pleural Effusion", row.get("Effusion")), row["Pneumothorax"])
        densities = tuple(4.0 if present else -2.0 for present in sick)
        image, mask = draw_chest(size, [seed, row["number"]], row["sex"] == "Male", densities, row["visit"])
        (root / row["file"]).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(root / row["file"]), image)
        if chexmask:
            left = np.arange(size) >= size // 2
            quality = 0.5 if position % 20 == 19 else 0.85
            rows.append(
                (quality, 0.9, "1,2", run_lengths(mask * left), run_lengths(mask * ~left), "", size, size)
            )
    if chexmask:
        columns = "Dice RCA (Mean),Dice RCA (Max),Landmarks,Left Lung,Right Lung,Heart,Height,Width"
        table = pd.DataFrame(rows, pd.Index(ids, name=id_column), columns.split(","))
        table.to_csv(root / "chexmask.csv")


def labeller_cells(facts):
    """Absent findings are written as 0, blank and −1 (uncertain) in turn."""
    absent = np.resize([0.0, np.nan, np.nan, -1.0, np.nan], len(facts))
    cells = {name: np.where(facts[name] == 1, 1.0, absent) for name in sorted(CHEXPERT_FINDINGS)}
    return pd.DataFrame(cells | {"No Finding": facts["No Finding"].map({1: 1.0})}, facts.index)


def write_mimic_tables(root, facts, old_names=False):
    root = Path(root)
    (root / "hosp").mkdir(parents=True, exist_ok=True)
    facts["subject_id"] = 10_000_000 + 131 * facts["number"]
    facts["study_id"] = 50_000_000 + 10 * facts["number"] + facts["visit"]
    facts["dicom_id"] = [f"{row:08x}-0badcafe-12345678-9abcdef0-0000e001" for row in range(len(facts))]
    subject, study = facts["subject_id"].astype(str), facts["study_id"].astype(str)
    facts["file"] = (
        "files/p" + subject.str[:2] + "/p" + subject + "/s" + study + "/" + facts["dicom_id"] + ".jpg"
    )
    packed = {"index": False, "compression": {"method": "gzip", "compresslevel": 1}}
    ids = facts[["dicom_id", "subject_id", "study_id"]]
    ids.assign(
        PerformedProcedureStepDescription="CHEST (PA AND LAT)",
        ViewPosition=facts["view"],
        Rows=3056,
        Columns=2544,
        StudyDate=21520506 + 10_000 * facts["visit"],
        StudyTime=80556.875,
    ).to_csv(root / "mimic-cxr-2.0.0-metadata.csv.gz", **packed)
    ids.assign(split=facts["split"].replace("validation", "validate")).to_csv(
        root / "mimic-cxr-2.0.0-split.csv.gz", **packed
    )
    studies = facts.drop_duplicates("study_id")
    labels = studies[["subject_id", "study_id"]].join(labeller_cells(studies))
    labels.to_csv(root / "mimic-cxr-2.0.0-chexpert.csv.gz", **packed)
    people = facts.drop_duplicates("subject_id")
    people[["subject_id"]].assign(
        gender=people["sex"].str[0],
        anchor_age=people["age"] - 2,
        anchor_year=2150,
        anchor_year_group="2011 - 2013",
    ).to_csv(root / "hosp/patients.csv.gz", **packed)
    words = {"White": "WHITE", "Black": "BLACK/AFRICAN AMERICAN", "Asian": "ASIAN"}
    words["Hispanic"] = "HISPANIC/LATINO" if old_names else "HISPANIC/LATINO - CUBAN"
    people[["subject_id"]].assign(
        hadm_id=20_000_000 + people["number"],
        admittime="2150-05-06 22:23:00",
        insurance="Medicare",
        **{"ethnicity" if old_names else "race": people["race"].map(words)},
    ).to_csv(root / "hosp/admissions.csv.gz", **packed)


def write_mimic(root, patients=60, size=64, seed=0, chexmask=False, old_names=False):
    root, facts = Path(root), with_laterals(invent(patients, seed))
    write_mimic_tables(root, facts, old_names)
    write_chests(root, facts, size, seed, chexmask, "dicom_id", facts["dicom_id"])
    return facts


def _chexpert_facts(patients, seed):
    facts = with_laterals(invent(patients, seed))
    facts["patient"] = [f"patient{number + 1:05d}" for number in facts["number"]]
    facts["side"] = np.where(facts["view"] == "LATERAL", "Lateral", "Frontal")
    name = facts["side"].map({"Frontal": "/view1_frontal.jpg", "Lateral": "/view2_lateral.jpg"})
    folder = np.where(facts["split"] == "test", "valid/", "train/")
    facts["file"] = folder + facts["patient"] + "/study" + (facts["visit"] + 1).astype(str) + name
    facts["ethnicity"] = np.where(facts["race"] == "Hispanic", "Hispanic/Latino", "Non-Hispanic/Non-Latino")
    return facts


def write_chexpert(root, patients=60, size=64, seed=1, chexmask=False):
    root, facts = Path(root), _chexpert_facts(patients, seed)
    paths = "CheXpert-v1.0-small/" + facts["file"]
    write_chests(root, facts, size, seed, chexmask, "Path", facts["file"])
    table = pd.DataFrame(
        {"Path": paths, "Sex": facts["sex"], "Age": facts["age"], "Frontal/Lateral": facts["side"]}
    )
    table = table.assign(**{"AP/PA": facts["view"].replace("LATERAL", "")}).join(labeller_cells(facts))
    table[facts["split"] != "test"].to_csv(root / "train.csv", index=False)
    table[facts["split"] == "test"].to_csv(root / "valid.csv", index=False)
    people = facts.drop_duplicates("patient")
    words = {"White": "White or Caucasian", "Black": "Black or African American", "Hispanic": "Other"}
    pd.DataFrame(
        {
            "PATIENT": people["patient"],
            "GENDER": people["sex"],
            "AGE_AT_CXR": people["age"],
            "PRIMARY_RACE": people["race"].replace(words),
            "ETHNICITY": people["ethnicity"],
        }
    ).to_excel(root / "CHEXPERT DEMO.xlsx", index=False)
    return facts


def write_chexpert_plus(root, patients=60, size=64, seed=2, chexmask=False):
    root, facts = Path(root), _chexpert_facts(patients, seed)
    paths = facts["file"]
    facts["file"] = "PNG/" + paths.str.replace(".jpg", ".png")
    write_chests(root, facts, size, seed, chexmask, "Path", paths)
    pd.DataFrame(
        {
            "path_to_image": paths,
            "path_to_dcm": paths.str.replace(".jpg", ".dcm"),
            "frontal_lateral": facts["side"],
            "ap_pa": facts["view"].replace("LATERAL", ""),
            "deid_patient_id": facts["patient"],
            "report": 'NARRATIVE:\nChest, 1 view; "portable"\n\nIMPRESSION:\n1. Invented.',
            "age": facts["age"].astype(float),
            "sex": facts["sex"],
            "race": facts["race"].replace("Hispanic", "Other"),
            "ethnicity": facts["ethnicity"],
            "insurance_type": "Medicare",
            "split": paths.str[:5],
        }
    ).to_csv(root / "df_chexpert_plus_240401.csv", index=False)
    labels = labeller_cells(facts).assign(path_to_image=paths).iloc[::-1]
    labels.to_json(root / "impression_fixed.json", orient="records", lines=True)
    return facts


def write_nih(root, patients=60, size=64, seed=3, chexmask=False, kaggle_folders=False):
    """Two images in three have a single finding, as the single-label rule needs."""
    root, facts = Path(root), invent(patients, seed, NIH_FINDINGS)
    findings = list(NIH_FINDINGS)
    single = (np.arange(len(facts)) % 3 > 0) & (facts["No Finding"] == 0)
    only = np.where(facts["Pneumothorax"] == 1, "Pneumothorax", "Effusion")
    only = np.where(np.arange(len(facts)) % 4 == 1, np.resize([*findings[1:], "Mass"], len(facts)), only)
    for finding in findings:
        facts.loc[single, finding] = (only == finding)[single].astype(int)
    names = pd.Series(
        [f"{number + 1:08d}_{visit:03d}.png" for number, visit in facts[["number", "visit"]].values]
    )
    folders = (
        "images_00" + (1 + facts["number"] % 3).astype(str) + "/images/" if kaggle_folders else "images/"
    )
    facts["file"] = folders + names
    write_chests(root, facts, size, seed, chexmask, "Image Index", names)
    lines = [
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
        "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y]"
    ]
    for name, row in zip(names, facts.to_dict("records"), strict=True):
        labels = "|".join(finding for finding in findings if row[finding])
        cells = [name, labels, row["visit"], row["number"] + 1, row["age"], row["sex"][0], row["view"]]
        lines.append(",".join(map(str, [*cells, 2500, 2048, 0.168, 0.168])))
    (root / "Data_Entry_2017_v2020.csv").write_text("\n".join(lines) + "\n")
    (root / "test_list.txt").write_text("\n".join(names[facts["split"] == "test"]))
    return facts


def write_adni(root, patients=40, size=24, seed=4, tissue_maps=False):
    """Every seventh subject has MCI, and every fifth scan comes at a second processing level too.

    With `tissue_maps`, SPM's c1 and c2 maps lie beside each scan.
    """
    root, facts = Path(root), invent(patients, seed)
    sick = np.random.default_rng(seed).random(patients) < 0.5
    facts = facts[["number", "visit", "sex", "race"]].assign(
        age=62 + facts["number"] * 11 % 28 + facts["visit"],
        group=np.where(facts["number"] % 7 == 6, "LMCI", np.where(sick[facts["number"]], "AD", "CN")),
        subject=[f"{number % 9 + 2:03d}_S_{number + 1:04d}" for number in facts["number"]],
        series=9000 + np.arange(len(facts)),
        description="MPR; GradWarp; B1 Correction; N3; Scaled",
    )
    facts = pd.concat([facts, facts.iloc[::5].assign(description="MPR; GradWarp")], ignore_index=True)
    facts["id"] = [f"I{40000 + row}" for row in range(len(facts))]
    files = []
    for row in facts.itertuples():
        description = row.description.replace("; ", "__").replace(" ", "_")
        folder = root / f"ADNI/{row.subject}/{description}/200{6 + row.visit}-04-18_08_20_30.0/{row.id}"
        name = f"ADNI_{row.subject}_MR_{description}_Br_20070319113435616_S{row.series}_{row.id}.nii"
        folder.mkdir(parents=True)
        densities = (4.0 if row.group == "AD" else -2.0, -2.0)
        voxels, brain = draw_brain(size, [seed, row.number], row.sex == "Male", densities, row.visit)
        layers = {"": voxels.astype(np.int16) * 4}
        if tissue_maps:
            layers |= {"c1": np.float32(0.45) * (brain > 0), "c2": np.float32(0.4) * (brain > 0)}
        for prefix, layer in layers.items():
            stored = nibabel.Nifti1Image(layer, np.diag([1.2, 1.0, 1.0, 1.0])).as_reoriented(
                [[2, 1], [1, -1], [0, -1]]
            )
            stored.to_filename(folder / f"{prefix}{name}")
        files.append((folder / name).relative_to(root).as_posix())
    pd.DataFrame(
        {
            "Image Data ID": facts["id"],
            "Subject": facts["subject"],
            "Group": facts["group"],
            "Sex": facts["sex"].str[0],
            "Age": facts["age"],
            "Visit": facts["visit"].map({0: "sc", 1: "m12"}),
            "Modality": "MRI",
            "Description": facts["description"],
            "Type": "Processed",
            "Acq Date": "4/18/200" + (6 + facts["visit"]).astype(str),
            "Format": "NiFTI",
            "Downloaded": "",
        }
    ).to_csv(root / "Invented_1_31_2025.csv", index=False, quoting=1)
    merged = {"PTID": facts["subject"], "PTRACCAT": facts["race"].replace("Hispanic", "More than one")}
    pd.DataFrame(merged).to_csv(root / "ADNIMERGE_31Jan2025.csv", index=False)
    return facts.assign(file=files)
