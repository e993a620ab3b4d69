"""Finding the study's own images in an external cohort by their pixels, whatever their names and formats."""

import hashlib
from collections.abc import Mapping

import pandas as pd

from fairscale_ray.cohort.overlap import refuse_shared_images
from fairscale_ray.errors import InputError
from fairscale_ray.feed.corpus import Corpus
from fairscale_ray.storage import Place
from fairscale_ray.sweep.cohorts import INTERNAL


def refuse_copies(corpora: Mapping[str, Corpus], work: Place) -> None:
    if len(corpora) == 1:
        return
    own = _image_hashes(corpora[INTERNAL], work).dropna()
    for name, corpus in corpora.items():
        if name == INTERNAL:
            continue
        try:
            refuse_shared_images(corpus.cohort.rows["image"][_image_hashes(corpus, work).isin(own)])
        except InputError as error:
            raise InputError(f"external.{name}: {error}") from None


def _image_hashes(corpus: Corpus, work: Place) -> pd.Series:
    """Per row; none for a blank image. They are kept, so that a rerun reads no shard."""
    view, shards = next(iter(corpus.shards.items()))
    hashes: list[str | None] = []
    for index, checksum in enumerate(corpus.checksums[view]):
        file = work / "image-hashes" / f"{checksum}.json"
        if not file.exists():
            (images,) = shards.read([index])
            file.write_json(
                [
                    hashlib.sha256(image.data).hexdigest()[:16] if image.min() < image.max() else None
                    for image in images
                ]
            )
        hashes += file.read_json()
    return corpus.cohort.rows["slot"].map(pd.Series(hashes, dtype="str"))
