"""Colour files, and DICOM's lossless codecs and headers."""

import io

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from fairscale_ray.imaging.colour import are_colour
from fairscale_ray.imaging.decode import decode
from fairscale_ray.imaging.headers import read_headers
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing

COLOUR = Preprocessing(shape=(16, 20), channels=3)
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 20, 3), np.uint8)


def sample(name):
    return pydicom.dcmread(get_testdata_file(name, download=False))


def saved(dataset):
    dataset.save_as(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["RGB", "RGBA", "16 bits"])
def test_red_green_and_blue_keep_their_places(tmp_path, kind):
    file = tmp_path / "a.png"
    if kind == "16 bits":
        cv2.imwrite(file, PIXELS[..., ::-1].astype(np.uint16) * 257)
    else:
        Image.fromarray(PIXELS).convert(kind).save(file)
    (found,) = load_preprocessed(str(file), None, [COLOUR])
    np.testing.assert_allclose(found, np.moveaxis(PIXELS, 2, 0).astype(int), atol=1)


def test_a_grey_file_among_colour_ones_has_three_equal_channels(tmp_path):
    Image.fromarray(PIXELS[..., 0]).save(tmp_path / "a.png")
    assert (load_preprocessed(str(tmp_path / "a.png"), None, [COLOUR])[0] == PIXELS[..., 0]).all()


def test_equalising_spreads_the_brightness_and_keeps_the_hue(tmp_path):
    dull = PIXELS[..., :1] // 16 + np.array([130, 110, 100], np.uint8)
    Image.fromarray(dull).save(tmp_path / "a.png")
    (found,) = load_preprocessed(
        str(tmp_path / "a.png"), None, [COLOUR.model_copy(update={"equalize": True})]
    )
    assert np.ptp(found[1]) > 200 and np.median(found[0].astype(int) - found[2]) == pytest.approx(30, abs=2)


def test_grey_saved_as_rgb_is_grey_even_with_a_coloured_marker(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (300, 300, 1), np.uint8).repeat(3, 2)
    grey[:8, :8] = (255, 0, 0)
    for name, pixels in {"grey.jpg": grey, "grey.png": grey, "colour.jpg": PIXELS}.items():
        Image.fromarray(pixels).save(tmp_path / name)
    greys = [str(tmp_path / name) for name in ("grey.jpg", "grey.png", "lost.png")]
    assert not are_colour(greys) and are_colour([*greys, str(tmp_path / "colour.jpg")])


def test_left_and_right_masks_are_joined(tmp_path):
    Image.fromarray(np.full((16, 20), 200, np.uint8)).save(tmp_path / "a.png")
    for name, columns in {"left": slice(2, 5), "right": slice(12, 15)}.items():
        mask = np.zeros((16, 20), np.uint8)
        mask[:, columns] = 255
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
    masked = Preprocessing(shape=(16, 20), lungs="mask", mask_margin=0)
    (found,) = load_preprocessed(
        str(tmp_path / "a.png"), f"{tmp_path}/left.png|{tmp_path}/right.png", [masked]
    )
    assert list(np.flatnonzero(found[0])) == [2, 3, 4, 12, 13, 14]


@pytest.mark.parametrize(
    ("packed", "plain"),
    [("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"), ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm")],
)
def test_other_programs_lossless_files_equal_their_plain_copies(packed, plain):
    np.testing.assert_array_equal(decode(saved(sample(packed)), True), decode(saved(sample(plain)), True))


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("syntax", [pydicom.uid.JPEGLosslessSV1, pydicom.uid.JPEGLSLossless])
def test_a_lossless_radiograph_of_any_depth(syntax, bits):
    dataset = sample("MR_small.dcm")
    stored = np.random.default_rng(0).integers(0, 2**bits, (64, 64)).astype("<u2")
    del dataset.WindowCenter, dataset.WindowWidth
    dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation, dataset.PixelData = (
        bits,
        bits - 1,
        0,
        stored.tobytes(),
    )
    expected, samples = decode(saved(dataset)), stored.astype(np.uint8) if bits == 8 else stored
    if syntax == pydicom.uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(samples)
    else:
        frame = imagecodecs.jpeg8_encode(samples, lossless=True, predictor=1, bitspersample=bits)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([bytes(frame)]), syntax
    np.testing.assert_array_equal(decode(saved(dataset)), expected)


def test_headers_give_an_age_only_where_they_know_it(tmp_path):
    cases = [
        {"PatientAge": "063Y", "PatientSex": "F", "ViewPosition": "AP"},
        {"PatientAge": "", "PatientBirthDate": "19600702", "StudyDate": "20200701"},
        {"PatientAge": "000Y", "PatientBirthDate": "20200701", "StudyDate": "20200701"},
    ]
    for number, tags in enumerate(cases):
        (dataset := sample("MR_small.dcm")).update(tags | {"PatientID": f"P{number}"})
        dataset.save_as(tmp_path / str(number))
    found = read_headers(
        [*(str(tmp_path / str(number)) for number in range(3)), str(tmp_path / "lost")]
    ).fillna("")
    assert list(found["age"]) == ["063Y", "59", "", ""] and list(found["patient"]) == ["P0", "P1", "P2", ""]
    assert list(found.loc[0, ["sex", "view"]]) == ["F", "AP"]
