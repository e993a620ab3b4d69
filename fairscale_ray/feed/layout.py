"""A cohort laid out in shards, and what their receipts say about its images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.task import Task
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.feed.shards import (
    ShardJob,
    Shards,
    is_touched,
    read_receipt,
    receipt_file,
    rows_per_shard,
    shard_folder,
)
from fairscale_ray.imaging.settings import Preprocessing

UNREADABLE = "missing or unreadable image"


@dataclass(frozen=True)
class Decoded:
    """What became of each image, by slot."""

    pixels: dict[Preprocessing, np.ndarray]
    """Hashes, as in `Receipt`."""
    problems: dict[int, str]
    """Why it is unreadable under some preprocessing. It is then left out of all, so that arms share their rows."""


@dataclass(frozen=True)
class ShardedCohort:
    listed: Cohort
    """Its rows also have `slot`, and `key`, a hash of the image's name."""
    jobs: list[ShardJob]
    shards: dict[Preprocessing, Shards]
    decoded: Decoded | None = None
    """None until every shard is built."""

    @cached_property
    def cohort(self) -> Cohort:
        """Without the images that are known to be unreadable."""
        problems = self.decoded.problems if self.decoded else {}
        return self.listed.without(self.listed.rows["slot"].isin(problems), UNREADABLE)

    @property
    def bytes(self) -> int:
        return sum(len(self.listed.rows) * prod(each.array_shape) for each in self.shards if self.jobs)

    def pixel_hashes(self, preprocessing: Preprocessing) -> np.ndarray:
        """For each row of `cohort`; all 0 until the shards are built."""
        slots = self.cohort.rows["slot"].to_numpy()
        return self.decoded.pixels[preprocessing][slots] if self.decoded else np.zeros(len(slots), np.uint64)

    def unchecked(self) -> list[ShardJob]:
        """The jobs whose shards may be missing or damaged."""
        if not (self.decoded and self.jobs):
            return self.jobs
        listings = {each: shard_folder(self.jobs[0].folder, each).listing() for each in self.shards}

        def is_suspect(job: ShardJob, preprocessing: Preprocessing) -> bool:
            files = (job.file(preprocessing), receipt_file(job.file(preprocessing)))
            shard, receipt = (listings[preprocessing].get(file.name) for file in files)
            return not (shard and receipt) or is_touched(shard, receipt)

        return [job for job in self.jobs if any(is_suspect(job, each) for each in self.shards)]

    def problems(self) -> pd.DataFrame:
        """`image, problem` for each image that is known to be missing or unreadable."""
        rows = self.listed.rows
        if self.decoded:
            causes = rows["slot"].map(self.decoded.problems)
        else:
            causes = rows["stamp"].isna().map({True: "the file is missing"})
        return pd.DataFrame({"image": rows["image"], "problem": causes}).dropna()


def lay_out_shards(
    cohort: Cohort, preprocessings: Sequence[Preprocessing], settings: FeedSettings, folder: Location
) -> ShardedCohort:
    """Each split has its own shards, so that a pass reads no others and a new test patient changes no others."""
    rows, shape = cohort.rows, preprocessings[0].array_shape
    if cohort.features:
        return _without_shards(cohort, preprocessings[0])
    if any(each.needs_mask for each in preprocessings) and rows["mask"].isna().any():
        raise InputError("The methods mask and crop need lung masks. Set data.masks, or add a `mask` column.")
    size = settings.shard_rows or rows_per_shard(shape)
    names, paths, masks, stamps = (
        rows[column].to_numpy(object, na_value=None) for column in ("image", "path", "mask", "stamp")
    )
    keys, slots = pd.util.hash_array(names), np.empty(len(rows), int)
    jobs: list[ShardJob] = []
    for section in _sections(cohort):
        for members in _halved(section[np.argsort(keys[section])], keys, size):
            slots[members] = len(jobs) * size + np.arange(len(members))
            name = fingerprint(names[members].tolist(), stamps[members].tolist())
            jobs.append(ShardJob(folder, name, paths[members].tolist(), masks[members].tolist()))
    window = max(1, int(settings.window_mb * 2**20 / (size * prod(shape))))
    shards = {
        each: Shards(
            tuple(str(job.file(each)) for job in jobs), each.shape, size, window, channels=each.channels
        )
        for each in preprocessings
    }
    return ShardedCohort(replace(cohort, rows=rows.assign(slot=slots, key=keys)), jobs, shards)


def with_receipts(sharded: ShardedCohort) -> ShardedCohort:
    """With `decoded` filled in, if every shard is built."""
    if sharded.listed.features:
        return sharded
    decoded = Decoded({}, {})
    for preprocessing, shards in sharded.shards.items():
        pixels = decoded.pixels[preprocessing] = np.zeros(len(sharded.jobs) * shards.rows, np.uint64)
        read = partial(read_receipt, preprocessing=preprocessing)
        for index, receipt in enumerate(side_by_side(read, sharded.jobs, waits=True)):
            if receipt is None:
                return sharded
            first = index * shards.rows
            pixels[first : first + len(receipt.pixels)] = receipt.pixels
            decoded.problems.update({first + int(row): cause for row, cause in receipt.unreadable.items()})
    return replace(sharded, decoded=decoded)


def as_rows(
    cohort: Cohort, group_names: Mapping[str, tuple[str, ...]], task: Task = Task.MULTI_LABEL
) -> Rows:
    """Of a cohort that is laid out. A group that `group_names` lacks counts as missing."""
    table = cohort.rows
    groups = {
        attribute: pd.Index(names).get_indexer(table[attribute])
        if attribute in table
        else np.full(len(table), -1)
        for attribute, names in group_names.items()
    }
    return Rows(
        slots=table["slot"].to_numpy(),
        keys=table["key"].to_numpy(),
        labels=table[list(cohort.labels)].to_numpy(np.float32),
        label_names=cohort.labels,
        groups=groups,
        group_names=dict(group_names),
        patients=pd.factorize(table["patient"])[0],
        task=task,
    )


def _without_shards(cohort: Cohort, preprocessing: Preprocessing) -> ShardedCohort:
    """Given features have nothing to decode. Each vector's hash stands in for that of its pixels."""
    rows = cohort.rows
    rows = rows.assign(slot=np.arange(len(rows)), key=pd.util.hash_array(rows["image"].to_numpy(object)))
    hashes = np.array(list(map(int, rows["stamp"].fillna("0"))), np.uint64)
    problems = dict.fromkeys(
        rows["slot"][rows["stamp"].isna()], "its features are missing, blank or not finite"
    )
    shards = {preprocessing: Shards((), preprocessing.shape, rows=1, window=1)}
    return ShardedCohort(replace(cohort, rows=rows), [], shards, Decoded({preprocessing: hashes}, problems))


def _sections(cohort: Cohort) -> list[np.ndarray]:
    """The rows of each split or, with folds, those that each fold tests."""
    if len(cohort.assigned.columns) > 1:
        section = (cohort.assigned == "test").to_numpy().argmax(axis=1)
    else:
        section = pd.factorize(cohort.rows["split"], sort=True)[0]
    return [np.flatnonzero(section == each) for each in np.unique(section)]


def _halved(members: np.ndarray, keys: np.ndarray, size: int, bit: int = 63) -> Iterator[np.ndarray]:
    """Divides by the keys' leading bits until each part fits, so that one more image changes one shard."""
    if len(members) > size:
        high = (keys[members] >> np.uint64(bit)) & np.uint64(1) == 1
        yield from _halved(members[~high], keys, size, bit - 1)
        yield from _halved(members[high], keys, size, bit - 1)
    elif len(members):
        yield members
