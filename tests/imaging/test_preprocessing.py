import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import run_lengths
from scipy import ndimage

from fairscale_ray.cohort.chexmask import index_chexmask
from fairscale_ray.cohort.phantom import draw_chest
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.load import (
    UnreadableImage,
    load_mask,
    load_preprocessed,
    load_preprocessed_mask,
    preprocess,
)
from fairscale_ray.imaging.masks import decode_runs
from fairscale_ray.imaging.settings import Preprocessing

IMAGE, MASK = draw_chest(1024, 0)
views = st.builds(
    Preprocessing,
    shape=st.tuples(st.integers(8, 300), st.integers(8, 300)),
    equalize=st.booleans(),
    clahe=st.sampled_from([None, 2.0]),
    lungs=st.sampled_from(["whole", "mask", "crop"]),
)


@pytest.fixture(scope="module")
def chest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chest")
    cv2.imwrite(str(folder / "image.jpg"), IMAGE)
    cv2.imwrite(str(folder / "mask.png"), MASK // 255)
    return str(folder / "image.jpg"), str(folder / "mask.png")


@given(views, views)
def test_a_view_is_the_same_whatever_is_asked_beside_it(chest, view, other):
    (alone,), (_, beside) = load_preprocessed(*chest, [view]), load_preprocessed(*chest, [other, view])
    assert (alone.shape, alone.dtype) == (view.shape, np.uint8)
    assert np.array_equal(alone, beside)


def test_clahe_is_opencvs_after_resizing_and_replaces_equalisation():
    plain = preprocess(IMAGE, None, Preprocessing())
    expected = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(plain)
    assert np.array_equal(preprocess(IMAGE, None, Preprocessing(clahe=2, equalize=True)), expected)


def test_equalisation_maps_a_level_to_its_rank():
    plain = preprocess(IMAGE, None, Preprocessing())
    ranks = np.bincount(plain.ravel()).cumsum()[plain] / plain.size
    assert np.abs(preprocess(IMAGE, None, Preprocessing(equalize=True)) - 255 * ranks).max() < 1.5


def test_masking_keeps_what_lies_within_60_px_of_the_lungs():
    distance = ndimage.distance_transform_edt(MASK == 0)[2::4, 2::4]
    masked = preprocess(np.full_like(IMAGE, 200), MASK, Preprocessing(shape=(256, 256), lungs="mask"))
    assert (masked[distance < 58] == 200).all()
    assert (masked[distance > 62] == 0).all()


def test_cropping_widens_the_box_sideways_only_and_an_empty_mask_keeps_everything():
    mask = np.zeros_like(MASK)
    view = Preprocessing(shape=(200, 380), lungs="crop")
    assert np.array_equal(
        preprocess(IMAGE, mask, view), preprocess(IMAGE, None, Preprocessing(shape=view.shape))
    )
    mask[100:300, 30:330] = 1
    assert np.array_equal(preprocess(IMAGE, mask, view), IMAGE[100:300, :380])


def test_a_view_that_needs_a_mask_says_what_is_wrong_with_it(chest):
    with pytest.raises(InputError, match="need a mask"):
        load_preprocessed(chest[0], None, [Preprocessing(lungs="crop")])
    with pytest.raises(UnreadableImage, match="its mask: the file is missing"):
        load_preprocessed(chest[0], chest[1] + "x", [Preprocessing(lungs="crop")])


def test_runs_count_from_one_along_rows():
    assert decode_runs(np.array([2, 3]), 2, 3).tolist() == [[0, 1, 1], [1, 0, 0]]
    with pytest.raises(UnreadableImage, match="do not fit"):
        decode_runs(np.array([5, 3]), 2, 3)


@pytest.mark.parametrize(
    ("id_column", "surround", "border"),
    [
        ("Path", 0, ((0, 0), (0, 0))),
        ("dicom_id", 2, ((0, 0), (0, 0))),
        ("dicom_id", 2, ((0, 0), (200, 56))),
        ("dicom_id", 2, ((96, 32), (8, 56))),
    ],
)
def test_a_preprocessed_chexmask_row_lies_on_its_image(id_column, surround, border, tmp_path):
    """CheXpert's images were padded to a square; MIMIC's first lost their border of levels 0 and 1."""
    image, padded = np.full((512, 256), surround, np.uint8), np.zeros((1024, 1024), np.uint8)
    image[128:256, 64:128] = padded[256:512, 256 + 128 : 256 + 256] = 255
    image = np.pad(image, border, constant_values=1)
    cv2.imwrite(path := str(tmp_path / "image.png"), image)
    row = {id_column: "a", "Dice RCA (Mean)": 0.9, "Landmarks": "[[1 2]\n [3 4]]"}
    row |= {"Left Lung": run_lengths(padded), "Right Lung": "", "Heart": "", "Height": 1024, "Width": 1024}
    pd.DataFrame([row]).to_csv(tmp_path / "masks.csv.gz", index=False)
    mask = index_chexmask(Location.of(tmp_path / "masks.csv.gz"), Location.of(tmp_path))["mask"][0]
    assert np.array_equal(load_preprocessed_mask(path, mask, Preprocessing(shape=image.shape)), image == 255)
    cropped = Preprocessing(shape=(64, 64), lungs="crop", crop_margin=0)
    assert (load_preprocessed(path, mask, [cropped])[0] == 255).all() and load_preprocessed_mask(
        path, mask, cropped
    ).all()


def test_the_real_chexmask_rows_enclose_their_own_landmarks(shared_data, tmp_path):
    source = shared_data / "nih-originals/chexmask.csv"
    references = index_chexmask(Location.of(source), Location.of(tmp_path))["mask"]
    assert len(references) == 2
    for reference, landmarks in zip(references, pd.read_csv(source)["Landmarks"], strict=True):
        outlined = np.zeros((1024, 1024), np.uint8)
        for organ in np.split(np.array(landmarks.split(","), np.int32).reshape(-1, 2), [44, 94]):
            cv2.fillPoly(outlined, [organ], 1)
        mask = load_mask(reference, (1024, 1024))
        assert (mask & (outlined > 0)).sum() / (mask | (outlined > 0)).sum() > 0.99
