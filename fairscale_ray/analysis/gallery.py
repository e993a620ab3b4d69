"""What each preprocessing and distortion does to an image."""

import numpy as np

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.phantom import draw_brain, draw_chest
from fairscale_ray.common.lottery import lottery
from fairscale_ray.imaging.files import UnreadableImage
from fairscale_ray.imaging.load import as_picture, has_colour_axis, load_preprocessed, preprocess
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.study.inspecting import InspectSettings
from fairscale_warp import KINDS, Distortions, warp

Gallery = dict[str, np.ndarray]
"""Captions and their 8-bit pictures."""


def phantom_gallery(preprocessing: Preprocessing) -> Gallery:
    """On a drawn image, so that it can go in a report."""
    if preprocessing.volumetric:
        return _with_distortions({"as fed": draw_brain(64, 0, cue=True)[0]})
    image, mask = draw_chest(512, 0, cue=True)
    variants = _variants(preprocessing.model_copy(update={"shape": (224, 224)}), has_mask=True)
    return _with_distortions({name: preprocess(image, mask, each) for name, each in variants.items()})


def patient_galleries(
    cohort: Cohort, preprocessing: Preprocessing, settings: InspectSettings
) -> dict[str, Gallery]:
    """Per image id, for a few training images. These show patients, so they never go in a report."""
    rows = cohort.rows[(cohort.rows["split"] == "train") & cohort.has_file]
    rows = rows.iloc[np.argsort(lottery(rows["image"], settings.seed, "gallery"))[: 2 * settings.gallery]]
    galleries: dict[str, Gallery] = {}
    for image, path, mask in rows[["image", "path", "mask"]].to_numpy():
        variants = _variants(preprocessing, has_mask=mask is not None)
        try:
            pictures = load_preprocessed(path, mask, list(variants.values()))
        except UnreadableImage:
            continue
        galleries[image] = _with_distortions(dict(zip(variants, pictures, strict=True)))
        if len(galleries) == settings.gallery:
            break
    return galleries


def _variants(preprocessing: Preprocessing, has_mask: bool) -> dict[str, Preprocessing]:
    if preprocessing.volumetric:
        return {"as fed": preprocessing}
    changes: dict[str, dict] = {"as fed": {}}
    changes["not equalised" if preprocessing.equalize else "equalised"] = {
        "equalize": not preprocessing.equalize
    }
    changes["clahe"] = {"clahe": 2.0}
    if has_mask:
        changes |= {"mask": {"lungs": "mask"}, "crop": {"lungs": "crop"}}
    return {name: preprocessing.model_copy(update=change) for name, change in changes.items()}


def _with_distortions(pictures: Gallery) -> Gallery:
    """Each distortion once, from the upper third of its range, where its effect is plain."""
    fed = pictures["as fed"]
    shape, black = (fed.shape[1:], (0.0,) * 3) if has_colour_axis(fed) else (fed.shape, 0.0)
    coefficients = np.ascontiguousarray(Distortions(kinds=KINDS).views(3, shape)[2::3])
    distorted = np.rint(255 * warp(np.stack([fed] * len(KINDS)), coefficients, black)).astype(np.uint8)
    return {
        name: as_picture(pixels) for name, pixels in [*pictures.items(), *zip(KINDS, distorted, strict=True)]
    }
