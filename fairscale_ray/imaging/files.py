"""Which files are images, and reading their bytes."""

import errno
from math import prod

from fairscale_ray.common.errors import InputError, StorageError
from fairscale_ray.common.storage import Location

VOLUME_SUFFIXES = (".nii", ".nii.gz")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".dcm", ".dicom", *VOLUME_SUFFIXES)
HEADER_COLUMNS = ("patient", "sex", "age", "view")  # what a DICOM file says of itself
MOST_PIXELS = 80_000_000  # four times the largest radiograph detectors
MOST_VOXELS = 640**3
MASK_SEPARATOR = "|"  # between the files that together make one mask


class UnreadableImage(InputError):
    """An image or its mask is missing, damaged or absurd. The message gives the cause."""


def is_volume(path: str) -> bool:
    return path.lower().endswith(VOLUME_SUFFIXES)


def is_dicom(start: bytes) -> bool:
    """By a file's first 132 bytes. Without the preamble, it opens with an element of group 2 or 8."""
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def may_be_dicom(path: str) -> bool:
    return not path.lower().endswith((".png", ".jpg", ".jpeg", *VOLUME_SUFFIXES))


def is_image_file(file: Location) -> bool:
    """DICOM exports often have no extension, or a UID that only looks as if it had one."""
    if file.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    with file.open() as stream:
        return is_dicom(stream.read(132)) and file.name != "DICOMDIR"


def read_file(path: str, size: int | None = None, offset: int = 0) -> bytes:
    """Only what is wrong with the file itself makes it unreadable, since such images may be left out."""
    try:
        with Location.of(path).open() as file:
            data = file.read() if size is None else file.read_at(size, offset)
    except (FileNotFoundError, NotADirectoryError):
        raise UnreadableImage("the file is missing") from None
    except PermissionError:
        raise UnreadableImage("you may not read the file") from None
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP) or "is a directory" in str(error):
            raise UnreadableImage("its path names no file") from None
        raise StorageError(f"Cannot read {path}: {error}. Run the same command again.") from None
    if not data:
        raise UnreadableImage("the file is empty")
    return data


def refuse_absurd(shape: tuple[int, ...], most: int) -> None:
    """Called with a header's sizes, before any memory is spent on the pixels."""
    if prod(shape) > most:
        sides = " × ".join(f"{side:,}" for side in shape)
        raise UnreadableImage(f"it is {sides}, above the limit of {most:,} values; store a smaller copy")
