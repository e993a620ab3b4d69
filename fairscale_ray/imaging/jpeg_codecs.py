"""A pydicom plugin for lossless JPEG and JPEG-LS, through imagecodecs. The usual plugin is under the GPL."""

from contextlib import suppress
from threading import Lock

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, *_JPEG_LS)
_REGISTERING = Lock()


def register_decoders(syntax: uid.UID) -> None:
    if syntax in _SYNTAXES:
        with _REGISTERING, suppress(ValueError):  # it is there already
            get_decoder(syntax).add_plugin("imagecodecs", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plugin."""
    return syntax in _SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    is_ls = runner.transfer_syntax in _JPEG_LS
    pixels = imagecodecs.jpegls_decode(frame) if is_ls else imagecodecs.jpegsof3_decode(frame)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(pixels.shape[-1] != runner.samples_per_pixel))
    return pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes()
