"""A cohort laid out in shards, and what its receipts say about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.errors import InputError
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.feed.shards import ShardJob, Shards, read_receipt, rows_per_shard
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.rows import Rows
from fairscale_ray.storage import Place, fingerprint


@dataclass
class Corpus:
    cohort: Cohort  # its rows also have `slot` and `key`
    jobs: list[ShardJob]
    shards: dict[Preprocessing, Shards]
    folder: Place
    checksums: dict[Preprocessing, list[str]] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)  # by slot

    @classmethod
    def lay_out(
        cls, cohort: Cohort, views: Sequence[Preprocessing], settings: FeedSettings, folder: Place
    ) -> "Corpus":
        """Splits lie apart, so that a pass reads only its own shards, and rows are shuffled within them."""
        rows, shape = cohort.rows, views[0].shape
        if any(view.needs_mask for view in views) and rows["mask"].isna().any():
            raise InputError(
                "The methods mask and crop need lung masks. Set data.masks, or add a `mask` column."
            )
        keys = pd.util.hash_array(rows["image"].to_numpy(object))
        order = np.lexsort((keys, pd.factorize(rows["split"], sort=True)[0]))
        size = settings.shard_rows or rows_per_shard(shape)
        paths, masks, stamps = (
            rows[name].to_numpy(object, na_value=None)[order].tolist() for name in ("path", "mask", "stamp")
        )
        jobs = [
            ShardJob(*(column[at : at + size] for column in (paths, masks, stamps)))
            for at in range(0, len(rows), size)
        ]
        window = max(1, int(settings.window_mb * 2**20 / (size * prod(shape))))
        shards = {
            view: Shards(tuple(str(job.place(folder, view)) for job in jobs), shape, size, window)
            for view in views
        }
        return cls(replace(cohort, rows=rows.assign(slot=np.argsort(order), key=keys)), jobs, shards, folder)

    @property
    def bytes(self) -> int:
        return sum(len(self.cohort.rows) * prod(view.shape) for view in self.shards)

    def read_receipts(self) -> bool:
        """Whether every shard has been built."""
        self.unreadable = {}
        for view, shards in self.shards.items():
            self.checksums[view] = []
            for index, file in enumerate(shards.files):
                if (receipt := read_receipt(Place(file))) is None:
                    return False
                self.checksums[view].append(receipt["pixels"])
                self.unreadable |= {
                    index * shards.rows + int(row): why for row, why in receipt["unreadable"].items()
                }
        return True

    def problems(self) -> pd.DataFrame:
        """`image, problem` for each image that is missing or cannot be read."""
        rows = self.cohort.rows
        return pd.DataFrame({"image": rows["image"], "problem": rows["slot"].map(self.unreadable)}).dropna()

    def pixel_digest(self, view: Preprocessing, slots: np.ndarray) -> str:
        return fingerprint(
            [self.checksums[view][shard] for shard in np.unique(slots // self.shards[view].rows)]
        )

    def arrays(self, group_names: Mapping[str, tuple[str, ...]]) -> Rows:
        """A group that `group_names` lacks counts as missing."""
        rows = self.cohort.rows
        groups = {
            name: pd.Index(groups).get_indexer(rows[name]) if name in rows else np.full(len(rows), -1)
            for name, groups in group_names.items()
        }
        labels = rows[list(self.cohort.labels)].to_numpy(np.float32)
        return Rows(
            rows["slot"].to_numpy(),
            rows["key"].to_numpy(),
            labels,
            self.cohort.labels,
            groups,
            dict(group_names),
        )
