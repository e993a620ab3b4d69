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
from fairscale_ray.imaging.decode import decode
from fairscale_ray.imaging.load import UnreadableImage, load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing

PICTURE = np.hstack([draw_chest(96, 0)[0], np.linspace(0, 255, 96 * 8).astype(np.uint8).reshape(96, 8)])
WIDE = PICTURE.astype(np.uint16)
TWELVE, RAMP = WIDE * 16 + WIDE // 16, np.arange(4096)


def load(path, shape=PICTURE.shape):
    return load_preprocessed(str(path), None, [Preprocessing(shape=shape)])[0].astype(int)


def encoded(picture, format="PNG", **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, format, **options)
    return file.getvalue()


def dicom(pixels, bits, polarity="MONOCHROME2", compression=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(pixels, polarity, bits)
    for keyword, value in elements.items():
        kind = "US" if "Padding" in keyword else pydicom.datadict.dictionary_VR(keyword)
        dataset.add_new(keyword, kind, value)
    if compression:
        dataset.compress(compression)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def bare_dicom(implicit):
    dataset = pydicom.dcmread(io.BytesIO(dicom(WIDE * 257, 16)))
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    dataset.save_as(file := io.BytesIO(), implicit_vr=implicit, little_endian=True)
    return file.getvalue()


def lut(entries, bits, first=0, packing="<u2"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.rint(entries).astype(packing).tobytes())
    return [item]


def deep_png_turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(WIDE * 257), exif=exif)


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(PICTURE), "JPEG", quality=100, exif=exif)


FILES = {
    "png": lambda: encoded(PICTURE),
    "png, 16 bits": lambda: encoded(WIDE * 257),
    "png, 12 bits in 16": lambda: encoded(TWELVE),
    "png, colour, 12 bits in 16": lambda: cv2.imencode(".png", np.dstack([TWELVE] * 3))[1].tobytes(),
    "png, 16 bits, turned": deep_png_turned_by_exif,
    "png, RGBA": lambda: encoded(Image.fromarray(PICTURE).convert("RGBA")),
    "png, palette": lambda: encoded(Image.fromarray(PICTURE).convert("P")),
    "jpeg": lambda: encoded(PICTURE, "JPEG", quality=100),
    "jpeg, colour and progressive": lambda: encoded(
        np.dstack([PICTURE] * 3), "JPEG", quality=100, progressive=True
    ),
    "jpeg, turned": turned_by_exif,
    "dicom, 8 bits": lambda: dicom(PICTURE, 8),
    "dicom, colour": lambda: dicom(np.dstack([PICTURE] * 3), 8, "RGB"),
    "dicom, inverted": lambda: dicom(4095 - TWELVE, 12, "MONOCHROME1"),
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
    "dicom, VOI LUT": lambda: dicom(WIDE**2, 16, VOILUTSequence=lut(np.sqrt(np.arange(65026)) * 257, 16)),
    "dicom, VOI LUT of 12 bits in 16": lambda: dicom(TWELVE, 12, VOILUTSequence=lut(RAMP, 16)),
    "dicom, long VOI LUT of 8 bits": lambda: dicom(TWELVE + 9, 16, VOILUTSequence=lut(RAMP // 16, 8, 9)),
    "dicom, packed VOI LUT": lambda: dicom(TWELVE, 12, VOILUTSequence=lut(RAMP // 16, 8, packing="u1")),
    "dicom, modality LUT": lambda: dicom(4095 - TWELVE, 12, ModalityLUTSequence=lut(4095 - RAMP, 16)),
    "dicom, inverted, 12 bits in 16": lambda: dicom(4095 - TWELVE, 16, "MONOCHROME1"),
    "dicom, negative slope": lambda: dicom(4095 - TWELVE, 12, RescaleSlope=-1, RescaleIntercept=4095),
    "dicom, empty elements": lambda: dicom(
        TWELVE,
        12,
        RescaleSlope="",
        RescaleIntercept="",
        VOILUTFunction="",
        WindowCenter=2048,
        WindowWidth=4096,
    ),
    "dicom, window beside the picture": lambda: dicom(TWELVE, 12, WindowCenter=30000, WindowWidth=2000),
    "dicom, window far too wide": lambda: dicom(TWELVE, 16, WindowCenter=32768, WindowWidth=65536),
    "dicom, VOI LUT beside the picture": lambda: dicom(TWELVE, 12, VOILUTSequence=lut(RAMP, 12, 9000)),
    "dicom, colour with a window": lambda: dicom(
        np.dstack([PICTURE] * 3), 8, "RGB", WindowCenter=128, WindowWidth=256
    ),
    "dicom, no preamble": lambda: dicom(PICTURE, 8)[132:],
    "dicom, bare and implicit": lambda: bare_dicom(implicit=True),
    "dicom, bare and explicit": lambda: bare_dicom(implicit=False),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_picture(kind, tmp_path):
    (tmp_path / "file").write_bytes(FILES[kind]())
    assert np.abs(load(tmp_path / "file") - PICTURE).max() <= (2 if "jpeg" in kind else 1)


@pytest.mark.parametrize("tint", [1, [1, 0.8, 0.5]])
def test_a_large_jpeg_and_its_lossless_copy_give_the_same_pixels(tint, tmp_path):
    large = cv2.resize(draw_chest(200, 0)[0], (1250, 1500), interpolation=cv2.INTER_CUBIC)
    (tmp_path / "jpeg").write_bytes(encoded((large[..., None] * tint).astype(np.uint8).squeeze(), "JPEG"))
    (tmp_path / "copy").write_bytes(encoded(Image.open(tmp_path / "jpeg")))
    assert np.array_equal(load(tmp_path / "jpeg", (128, 128)), load(tmp_path / "copy", (128, 128)))


@given(st.sampled_from([8, 10, 12, 14, 15]), st.floats(0, 1), st.floats(0, 1))
def test_both_polarities_of_any_exposure_give_one_picture(bits, darkest, brightest):
    top = 2**bits - 1
    pixels = np.rint(top * np.interp(PICTURE, [0, 255], sorted([darkest, brightest]))).astype(np.uint16)
    assert np.array_equal(decode(dicom(pixels, bits)), decode(dicom(top - pixels, bits, "MONOCHROME1")))


DEEP_WRITERS = [encoded, lambda pixels: dicom(pixels, 16)]


@given(st.sampled_from([10, 12, 14, 16]), st.booleans(), st.integers(0, 50), st.integers(170, 255))
def test_an_8_bit_picture_comes_back_exactly_however_it_was_widened(bits, shifted, darkest, brightest):
    picture, top = PICTURE.clip(darkest, brightest), 2**bits - 1
    wide = np.rint(picture * (2.0 ** (bits - 8) if shifted else top / 255)).astype(np.uint16)
    signed = (wide.astype(int) - 2 ** (bits - 1)).astype(np.int16)
    for data in (encoded(wide), dicom(wide, bits), dicom(top - wide, 16, "MONOCHROME1"), dicom(signed, bits)):
        assert np.array_equal(decode(data), picture)


@pytest.mark.parametrize("write", DEEP_WRITERS)
def test_brightness_never_jumps_with_exposure(write):
    exposures = np.geomspace(200, 65535, 580)  # 1% apart
    greys = np.array([decode(write(np.uint16([[level, level / 2]])))[0] for level in exposures])
    assert np.abs(np.diff(greys.astype(int), axis=0)).max() <= 4
    assert greys[:, 0].min() >= 127


@pytest.mark.parametrize("write", DEEP_WRITERS)
def test_a_marker_does_not_set_the_scale(write):
    marked = TWELVE.copy()
    marked[:4, :4] = 65535
    assert np.array_equal(decode(write(marked)), np.where(marked == 65535, 255, PICTURE))


@pytest.mark.parametrize(
    ("pixels", "border", "elements"),
    [
        (TWELVE, [65535], {"PixelPaddingValue": 65535}),
        (TWELVE, [50000, 60000], {"PixelPaddingValue": 60000, "PixelPaddingRangeLimit": 50000}),
        (TWELVE, [9000], {"PixelPaddingValue": 9000, "WindowCenter": 2048, "WindowWidth": 4096}),
        (TWELVE.astype(np.int16), [-2000], {"PixelPaddingValue": 2**16 - 2000}),
        (4095 - TWELVE, [65535], {"PixelPaddingValue": 65535, "polarity": "MONOCHROME1"}),
    ],
)
def test_padding_is_black_and_does_not_set_the_scale(pixels, border, elements):
    padded = np.vstack([pixels, np.resize(np.array(border, pixels.dtype), pixels.shape)])
    assert np.array_equal(decode(dicom(padded, 16, **elements)), np.vstack([PICTURE, 0 * PICTURE]))


def test_a_window_on_part_of_the_picture_is_kept():
    found = decode(dicom(PICTURE, 8, WindowCenter=128, WindowWidth=64))
    assert np.abs(found - np.interp(PICTURE, [96, 159], [0, 255])).max() < 1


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
        (lambda: dicom(0 * WIDE, 12, PixelPaddingValue=0), "nothing but padding"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(data, cause, tmp_path):
    with pytest.raises(UnreadableImage, match="missing"):
        load(tmp_path / "file")
    (tmp_path / "file").write_bytes(data())
    with pytest.raises(UnreadableImage, match=cause):
        load(tmp_path / "file")


@pytest.mark.filterwarnings("ignore:End of file")
@given(st.sampled_from(["png", "png, 16 bits", "jpeg", "dicom, 8 bits", "dicom, RLE"]), st.floats(0, 0.97))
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


def test_the_awkward_ramps_come_out_whole(shared_data):
    ramps = {path.stem: decode(path.read_bytes()) for path in (shared_data.parent / "cases/images").iterdir()}
    assert np.array_equal(ramps.pop("dim-monochrome1"), ramps.pop("dim-monochrome2"))
    assert len(ramps) == 6
    for ramp in ramps.values():
        assert np.abs(ramp.ravel() - np.linspace(0, 255, ramp.size))[1:].max() <= 0.5


def test_the_real_monochrome1_radiograph_has_white_bones(shared_data):
    path = shared_data / "dicom/RG1_J2KI.dcm"
    stored = pydicom.dcmread(path).pixel_array
    expected = 255 * (
        1 - cv2.resize(stored.astype(np.float32), (64, 64), interpolation=cv2.INTER_AREA) / 30000
    )
    picture = load(path, (64, 64))
    assert np.abs(picture - expected).max() <= 1.5
    assert picture[40:50, 30:34].mean() > picture[20:30, 16:22].mean() + 40  # spine against lung
