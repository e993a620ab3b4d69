"""One picture in any file format gives one array; a bad file gives its cause."""

import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.uid import JPEG2000Lossless, RLELossless

from fairscale_ray.cohort.phantom import draw_chest
from fairscale_ray.imaging.load import UnreadableImage, load_views
from fairscale_ray.imaging.settings import Preprocessing

PICTURE = np.hstack([draw_chest(96, 0)[0], np.linspace(0, 255, 96 * 8).astype(np.uint8).reshape(96, 8)])
WIDE = PICTURE.astype(np.uint16)


def load(path, shape=PICTURE.shape):
    return load_views(str(path), None, [Preprocessing(shape=shape)])[0].astype(int)


def encoded(picture, format="PNG", **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, format, **options)
    return file.getvalue()


def dicom(pixels, bits, polarity="MONOCHROME2", compression=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(pixels, polarity, bits)
    dataset.update(elements)
    if compression:
        dataset.compress(compression)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def square_root_lut():
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [65026, 0, 16])
    item.add_new("LUTData", "OW", np.rint(np.sqrt(np.arange(65026)) * 257).astype("<u2").tobytes())
    return [item]


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(PICTURE), "JPEG", quality=100, exif=exif)


FILES = {
    "png": lambda: encoded(PICTURE),
    "png, 16 bits": lambda: encoded(WIDE * 257),
    "png, 12 bits in 16": lambda: encoded(WIDE * 16 + WIDE // 16),
    "png, RGBA": lambda: encoded(Image.fromarray(PICTURE).convert("RGBA")),
    "png, palette": lambda: encoded(Image.fromarray(PICTURE).convert("P")),
    "jpeg": lambda: encoded(PICTURE, "JPEG", quality=100),
    "jpeg, colour and progressive": lambda: encoded(
        np.dstack([PICTURE] * 3), "JPEG", quality=100, progressive=True
    ),
    "jpeg, turned": turned_by_exif,
    "dicom, 8 bits": lambda: dicom(PICTURE, 8),
    "dicom, colour": lambda: dicom(np.dstack([PICTURE] * 3), 8, "RGB"),
    "dicom, inverted": lambda: dicom(4095 - WIDE * 16 - WIDE // 16, 12, "MONOCHROME1"),
    "dicom, RLE": lambda: dicom(WIDE * 257, 16, compression=RLELossless),
    "dicom, JPEG 2000": lambda: dicom(WIDE * 257, 16, compression=JPEG2000Lossless),
    "dicom, signed": lambda: dicom(WIDE.astype(np.int16) * 4 - 500, 16),
    "dicom, rescale and windows": lambda: dicom(
        WIDE * 4 + 300,
        12,
        RescaleSlope=2,
        RescaleIntercept=-600,
        WindowCenter=[1020, 40],
        WindowWidth=[2041, 80],
    ),
    "dicom, VOI LUT": lambda: dicom(WIDE**2, 16, VOILUTSequence=square_root_lut()),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_picture(kind, tmp_path):
    (tmp_path / "file").write_bytes(FILES[kind]())
    assert np.abs(load(tmp_path / "file") - PICTURE).max() <= (2 if "jpeg" in kind else 1)


def test_a_large_jpeg_at_reduced_scale_agrees_with_a_full_decoding(tmp_path):
    large = cv2.resize(draw_chest(200, 0)[0], (2500, 3000), interpolation=cv2.INTER_CUBIC)
    (tmp_path / "large.jpg").write_bytes(encoded(large, "JPEG", quality=90))
    full = Image.open(tmp_path / "large.jpg").resize((224, 224), Image.Resampling.BOX)
    assert np.abs(load(tmp_path / "large.jpg", (224, 224)) - np.asarray(full)).mean() < 1.5


def giant_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return encoded(PICTURE)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(PICTURE)[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Sign in</html>", "not a JPEG, PNG or DICOM"),
        (lambda: giant_png(10_000), "above the limit"),
        (lambda: giant_png(100_000), "above the limit"),
        (lambda: dicom(PICTURE, 8, Rows=60_000, Columns=60_000), "above the limit"),
        (lambda: dicom(np.stack([PICTURE] * 2), 8), "several frames"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(data, cause, tmp_path):
    with pytest.raises(UnreadableImage, match="missing"):
        load(tmp_path / "file")
    (tmp_path / "file").write_bytes(data())
    with pytest.raises(UnreadableImage, match=cause):
        load(tmp_path / "file")


@pytest.mark.filterwarnings("ignore:End of file")
@given(st.sampled_from(["png", "jpeg", "dicom, 8 bits", "dicom, RLE"]), st.floats(0, 0.97))
def test_a_file_cut_short_is_never_half_read(tmp_path_factory, kind, share):
    data, path = FILES[kind](), tmp_path_factory.getbasetemp() / "cut"
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(UnreadableImage):
        load(path)


def test_pictures_load_without_torch():
    check = "import sys, fairscale_ray.imaging.load, fairscale_ray.cohort.build\n"
    check += "print(sorted({'torch', 'monai', 'ray'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"


def test_the_real_originals_agree_with_pillow(shared_data):
    paths = sorted((shared_data / "nih-originals").glob("0*"))
    assert len(paths) == 7
    for path in paths:
        expected = Image.open(path).convert("L").resize((256, 256), Image.Resampling.BOX)
        assert np.abs(load(path, (256, 256)) - np.asarray(expected)).max() <= 2


def test_the_real_monochrome1_radiograph_has_white_bones(shared_data):
    path = shared_data / "dicom/RG1_J2KI.dcm"
    stored = pydicom.dcmread(path).pixel_array
    expected = 255 * (
        1 - cv2.resize(stored.astype(np.float32), (64, 64), interpolation=cv2.INTER_AREA) / 30000
    )
    picture = load(path, (64, 64))
    assert np.abs(picture - expected).max() <= 1.5
    assert picture[40:50, 30:34].mean() > picture[20:30, 16:22].mean() + 40  # spine against lung
