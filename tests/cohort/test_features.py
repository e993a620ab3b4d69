"""`data.features` as people save them."""

import embedded
import local
import numpy as np
import pandas as pd
import pytest

from fairscale_ray import InputError
from fairscale_ray.feed.features import PLAIN
from fairscale_ray.planning.given_features import store_given_features
from fairscale_ray.planning.preparing import refuse_copies, unreadable_images

MANIFEST, FEATURES = embedded.draw(60)
WIDE = pd.DataFrame(FEATURES).add_prefix("f").assign(path=MANIFEST["path"]).sample(frac=1, random_state=0)
AS_LISTS = pd.DataFrame({"image": MANIFEST["path"], "embedding": list(FEATURES)})


def planned(tmp_path, name, save, manifest=MANIFEST, **more):
    study = embedded.study(tmp_path, patients=60)
    manifest.to_csv(tmp_path / "data" / "manifest.csv", index=False)
    save(tmp_path / "data" / name)
    plan, (model,) = local.plan(tmp_path, {"data.features": name, **more}, study)
    return plan, model


def stored(plan, model):
    """In the manifest's order."""
    store, (sharded,) = model.trial.store(PLAIN), plan.sharded.values()
    store_given_features(plan, store)
    order = sharded.cohort.rows["image"].str.extract(r"(\d+)")[0].astype(int).argsort()
    return store.read(sharded.pixel_hashes(model.trial.preprocessing))[order]


SAVED = {
    "a.npy": lambda file: np.save(file, FEATURES),
    "fortran doubles.npy": lambda file: np.save(file, np.asfortranarray(FEATURES, float)),
    "shuffled.csv": lambda file: WIDE.to_csv(file, index=False),
    "with row numbers.csv": lambda file: WIDE.to_csv(file),
    "ids as the index.csv": lambda file: WIDE.set_index("path").rename_axis(None).to_csv(file),
    "german.csv": lambda file: WIDE.to_csv(file, index=False, sep=";", decimal=","),
    "titled.csv": lambda file: file.write_text("Embeddings, run 3\n\n" + WIDE.to_csv(index=False) + "\n\n"),
    "bare numbers.tsv": lambda file: WIDE.rename(columns=lambda name: name.lstrip("f")).to_csv(
        file, sep="\t", index=False
    ),
    "with labels.csv": lambda file: MANIFEST.merge(WIDE).rename(columns=str.upper).to_csv(file, index=False),
    "file names.csv": lambda file: WIDE.assign(path=WIDE["path"].str[6:-4] + ".JPG").to_csv(
        file, index=False
    ),
    "windows paths.csv": lambda file: WIDE.assign(
        path="D:\\x\\" + WIDE["path"].str.replace("/", "\\")
    ).to_csv(file, index=False),
    "repeated rows.parquet": lambda file: pd.concat([WIDE, WIDE[:5]], ignore_index=True).to_parquet(file),
    "lists.parquet": lambda file: AS_LISTS.assign(model="vit")[::-1].to_parquet(file),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_image_gets_its_own_vector(name, tmp_path):
    np.testing.assert_allclose(stored(*planned(tmp_path, name, SAVED[name])), FEATURES, rtol=1e-6)


def test_an_array_needs_no_path_column(tmp_path):
    found = stored(*planned(tmp_path, "a.npy", SAVED["a.npy"], MANIFEST.drop(columns="path")))
    np.testing.assert_array_equal(found, FEATURES)


@pytest.mark.parametrize(
    ("name", "save", "named"),
    [
        ("short.npy", lambda file: np.save(file, FEATURES[1:]), "rows and the dataset's table"),
        ("turned.npy", lambda file: np.save(file, FEATURES.T), "has 12 rows"),
        ("tokens.npy", lambda file: np.save(file, FEATURES[:, None]), r"\(rows, width\)"),
        ("pickled.npy", lambda file: np.save(file, FEATURES.astype(object)), "numpy.save"),
        ("zipped.npz", lambda file: np.savez(file, FEATURES), "numpy.save"),
        (
            "label.npy",
            lambda file: np.save(file, np.c_[FEATURES, MANIFEST["Nodule"]]),
            "copy of the label Nodule",
        ),
        ("target.csv", lambda file: WIDE.assign(target=1).to_csv(file), "'target' is not numbered"),
        ("other ids.csv", lambda file: WIDE.assign(path="x" + WIDE["path"].str[6:]).to_csv(file), "No id in"),
        (
            "no ids.csv",
            lambda file: pd.DataFrame(FEATURES).add_prefix("f").to_csv(file),
            "No id in|no column of ids",
        ),
        (
            "other site.csv",
            lambda file: WIDE.assign(path="b/" + WIDE["path"].str[6:]).to_csv(file),
            "No id in",
        ),
        ("empty.csv", lambda file: WIDE.assign(f3=None).to_csv(file), "'f3' is empty"),
        ("twice.csv", lambda file: pd.concat([WIDE, WIDE[:1].assign(f0=9)]).to_csv(file), "differing rows"),
        ("absent.npy", lambda file: None, "no file of features"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(name, save, named, tmp_path):
    with pytest.raises(InputError, match=named):
        planned(tmp_path, name, save)


def test_row_numbers_are_never_taken_for_ids(tmp_path):
    """They would match a manifest that counts from 1, each one row off."""
    manifest = MANIFEST.drop(columns="path").assign(id=np.arange(len(MANIFEST)) + 1)
    with pytest.raises(InputError, match="no column of ids"):
        planned(tmp_path, "a.csv", lambda file: pd.DataFrame(FEATURES).add_prefix("f").to_csv(file), manifest)


def test_images_with_missing_or_blank_features_are_counted(tmp_path):
    table = WIDE.iloc[2:].assign(f3=lambda rows: rows["f3"].mask(rows.index == rows.index[0]))
    plan, _ = planned(tmp_path, "a.csv", table.to_csv)
    assert set(unreadable_images(plan.sharded)["image"]) == set(WIDE["path"][:3])
    assert next(iter(plan.cohorts.values())).flow.query("group == 'all'")["images"].tolist() == [
        len(MANIFEST),
        3,
    ]


def test_an_external_cohort_needs_the_same_features_of_other_images(tmp_path):
    (root := tmp_path / "elsewhere").mkdir()
    MANIFEST.assign(patient="other " + MANIFEST["patient"]).to_csv(root / "manifest.csv", index=False)
    external = {"external.other": {"root": str(root), "features": "b.csv"}}
    WIDE[WIDE.columns[::-1]].to_csv(root / "b.csv")
    with pytest.raises(InputError, match="number, names or order"):
        planned(tmp_path, "a.csv", WIDE.to_csv, **external)
    WIDE.to_csv(root / "b.csv")
    with pytest.raises(InputError, match="copies of them"):
        refuse_copies(planned(tmp_path, "a.csv", WIDE.to_csv, **external)[0].sharded)
