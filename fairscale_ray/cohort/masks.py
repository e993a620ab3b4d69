"""Finding each image's mask."""

import pandas as pd

from fairscale_ray.cohort.chexmask import index_chexmask
from fairscale_ray.cohort.folder import Folder, last_parts
from fairscale_ray.cohort.readers.records import Records
from fairscale_ray.cohort.settings import MaskSettings
from fairscale_ray.errors import InputError
from fairscale_ray.imaging.files import MASK_SEPARATOR
from fairscale_ray.storage import Place


def find_masks(
    records: Records, images: pd.Series, folder: Folder, settings: MaskSettings, cache: Place
) -> pd.DataFrame | None:
    """`mask` (NaN where there is none), `stamp` and perhaps `rca`; None if the study has no masks."""
    if settings.chexmask:
        index = pd.concat([index_chexmask(folder.at(table), cache) for table in settings.chexmask])
        parts = 3 if index["id"].str.contains("/").any() else 1  # CheXpert's ids are paths
        index = index.set_axis(pd.Index(last_parts(index["id"], parts))).sort_values("rca", ascending=False)
        return (
            index[~index.index.duplicated()]
            .reindex(pd.Index(last_parts(images, parts)))
            .set_axis(images.index)
        )
    if settings.folder:
        return _in_folder(images, folder, settings)
    if records.mask is not None:
        listed = records.mask.dropna().str.split(MASK_SEPARATOR).explode().astype("str").str.strip()
        found = folder.locate(listed.reset_index(drop=True), 0, folder.images()).set_axis(listed.index)
        found = found.drop(index=found.index[found["stamp"] == ""])
        if found.index.has_duplicates:
            found = found.groupby(level=0).agg(MASK_SEPARATOR.join)
        return found.rename(columns={"path": "mask"}).reindex(images.index)
    return None


def _in_folder(images: pd.Series, folder: Folder, settings: MaskSettings) -> pd.DataFrame:
    place = folder.at(str(settings.folder))
    if not place.is_dir():
        raise InputError(f"There is no folder at {place}. Check data.masks.folder.")
    masks = folder if place == folder.root else Folder(place)
    # The fewest parts that tell the images apart: in CheXpert, every patient has a view1_frontal.
    parts = next((count for count in range(1, 6) if last_parts(images, count).is_unique), 0)
    keys = last_parts(images, parts)
    names, parents = last_parts(images, 1), keys.str.replace("[^/]*$", "", regex=True)
    layers = []
    for pattern in settings.names:
        before, after = pattern.split("{name}")
        layers.append(masks.locate(parents + before + names + after, parts, masks.images()))
    found = pd.concat([layer["stamp"] != "" for layer in layers], axis=1).all(axis=1)
    joined = layers[0]
    for layer in layers[1:]:
        joined = joined + MASK_SEPARATOR + layer
    if (joined["path"] == f"{folder.root}/" + images).any():
        raise InputError("data.masks names the images themselves. Check its folder and names.")
    return joined.rename(columns={"path": "mask"}).where(found, axis=0)
