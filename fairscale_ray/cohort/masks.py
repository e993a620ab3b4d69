"""Finding each image's mask."""

import posixpath

import pandas as pd

from fairscale_ray.cohort.chexmask import index_chexmask
from fairscale_ray.cohort.folder import Folder, last_parts
from fairscale_ray.cohort.readers.records import Records
from fairscale_ray.cohort.settings import MaskSettings
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.files import MASK_SEPARATOR


def find_masks(
    records: Records, images: pd.Series, folder: Folder, settings: MaskSettings, cache: Location
) -> pd.DataFrame | None:
    """`mask` (NaN where there is none), `stamp` and perhaps `rca`; None if the study has no masks."""
    if settings.chexmask:
        index = pd.concat([index_chexmask(folder.root.resolve(table), cache) for table in settings.chexmask])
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
        found = _named(found).drop(index=found.index[found["stamp"].isna()])
        if found.index.has_duplicates:
            found = found.groupby(level=0).agg(MASK_SEPARATOR.join)
        return found.rename(columns={"path": "mask"}).reindex(images.index)
    return None


def _named(found: pd.DataFrame, folder: str | None = None) -> pd.DataFrame:
    """A mask's name joins its stamp, since another mask may have the same size and time."""
    names = f"{posixpath.normpath(folder)}/" + found["image"] if folder else found["image"]
    return found.assign(stamp=found["stamp"] + " " + names)


def _in_folder(images: pd.Series, folder: Folder, settings: MaskSettings) -> pd.DataFrame:
    location = folder.root.resolve(str(settings.folder))
    if not location.is_dir():
        raise InputError(f"There is no folder at {location}. Check data.masks.folder.")
    masks = folder if location == folder.root else Folder(location)
    # The fewest parts that tell the images apart: in CheXpert, every patient has a view1_frontal.
    parts = next((count for count in range(1, 6) if last_parts(images.drop_duplicates(), count).is_unique), 0)
    keys = last_parts(images, parts)
    names, parents = last_parts(images, 1), keys.str.replace("[^/]*$", "", regex=True)
    layers = []
    for pattern in settings.names:
        before, after = pattern.split("{name}")
        found = masks.locate(
            parents + before + names + after, parts and parts + pattern.count("/"), masks.images()
        )
        layers.append(_named(found, settings.folder))
    is_whole = pd.concat([layer["stamp"].notna() for layer in layers], axis=1).all(axis=1)
    joined = layers[0]
    for layer in layers[1:]:
        joined = joined + MASK_SEPARATOR + layer
    if (joined["path"] == f"{folder.root}/" + images).any():
        raise InputError("data.masks names the images themselves. Check its folder and names.")
    return joined.rename(columns={"path": "mask"}).where(is_whole, axis=0)
