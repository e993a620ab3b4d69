"""Opening a cohort's images to look at them, with an account of those that cannot be read."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.lottery import lottery
from fairscale_ray.imaging.files import UnreadableImage
from fairscale_ray.imaging.load import as_picture, load_preprocessed
from fairscale_ray.imaging.settings import Channels, Preprocessing

LARGEST_SIDE = 256
MOST_OPENED, MOST_VOLUMES_OPENED = 2000, 200


@dataclass
class Pictures:
    preprocessing: Preprocessing
    opened: set[int] = field(default_factory=set)
    """Rows of the cohort."""
    problems: dict[str, str] = field(default_factory=dict)
    """By image."""

    def of(self, rows: pd.DataFrame) -> dict[int, np.ndarray]:
        """Of the rows that can be read, in grey."""
        shape = tuple(min(side, LARGEST_SIDE) for side in self.preprocessing.shape)
        small = self.preprocessing.model_copy(update={"shape": shape, "channels": Channels.GREY})

        def picture(image: str, path: str, mask: str | None) -> np.ndarray | None:
            try:
                return as_picture(load_preprocessed(path, mask, [small])[0])
            except UnreadableImage as error:
                self.problems[image] = str(error)
                return None

        self.opened.update(rows.index)
        with ThreadPoolExecutor(4) as threads:
            loaded = threads.map(picture, rows["image"], rows["path"], rows["mask"])
            return {row: each for row, each in zip(rows.index, loaded, strict=True) if each is not None}

    def try_the_rest(self, cohort: Cohort, seed: int) -> None:
        """All of a small cohort, and a sample of a large one."""
        most = MOST_VOLUMES_OPENED if self.preprocessing.volumetric else MOST_OPENED
        rows = cohort.rows[cohort.has_file & ~cohort.rows.index.isin(self.opened)]
        order = np.argsort(lottery(rows["image"], seed, "readable"))
        self.of(rows.iloc[order[: max(most - len(self.opened), 0)]])
