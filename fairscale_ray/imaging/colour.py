"""Whether a cohort's images are in colour. Many grey ones are saved as RGB."""

from collections.abc import Sequence

import numpy as np

from fairscale_ray.common.errors import StorageError
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.imaging.decode import open_picture
from fairscale_ray.imaging.files import UnreadableImage, is_dicom, read_file
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Channels, Preprocessing

LEAST_CHROMA = 6  # levels between a pixel's channels; compression leaves a grey one with fewer
LEAST_AREA = 0.005  # of an image; a coloured marker on an X-ray covers less
LEAST_SHARE = 0.05  # of the images
IMAGES_SAMPLED = 64
_THUMBNAIL = Preprocessing(shape=(128, 128), channels=Channels.COLOUR)


def are_colour(paths: Sequence[str]) -> bool:
    found = [each for each in side_by_side(_is_colour, paths) if each is not None]
    return sum(found) > LEAST_SHARE * len(found)


def _is_colour(path: str) -> bool | None:
    """None if it cannot be read. Most grey files say so in their header."""
    try:
        data = read_file(path)
        if is_dicom(data):
            from fairscale_ray.imaging.headers import is_monochrome

            if is_monochrome(data):
                return False
        elif open_picture(data).mode in ("1", "L", "LA", "I", "I;16"):
            return False
        (pixels,) = load_preprocessed(path, None, [_THUMBNAIL])
    except StorageError:
        raise
    except (UnreadableImage, OSError):  # preparing names every such file
        return None
    return bool((np.ptp(pixels, axis=0) >= LEAST_CHROMA).mean() > LEAST_AREA)
