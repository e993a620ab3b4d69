"""Ray Data builds the shards, and serves them from the object store or as a stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata
from ray.exceptions import RayError

from fairscale_ray.common.errors import failing_as
from fairscale_ray.common.side_by_side import ahead, side_by_side
from fairscale_ray.feed.shards import ShardJob, Shards, ensure_shards, read_shard
from fairscale_ray.imaging.settings import Preprocessing

BYTES_PER_TASK, MOST_SHARDS_PER_TASK = 2**26, 8
TASKS_AT_ONCE = 2


class _Calls(ray.data.Datasource):
    """One task and one block per call. Unlike `read_parquet`, it starts no actors and keeps the order."""

    def __init__(self, calls: Sequence[Callable[[], list[pa.Table]]]) -> None:
        super().__init__()
        self.calls = calls

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ray.data.ReadTask(call, unknown) for call in self.calls]


@contextmanager
def quiet_context(in_order: bool = True) -> Iterator[ray.data.DataContext]:
    """For the datasets made inside it. Set per dataset, because a driver's DataContext does not reach trials."""
    context = ray.data.DataContext.get_current().copy()
    context.execution_options.preserve_order = in_order
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = None
    with ray.data.DataContext.current(context):
        yield context


def _dataset(calls: Sequence[Callable[[], list[pa.Table]]], stream: bool = False) -> ray.data.Dataset:
    resources: dict[str, Any] = {}
    with quiet_context() as context:
        if stream:
            limits = ray.data.ExecutionResources.for_limits(object_store_memory=BYTES_PER_TASK)
            context.execution_options.resource_limits = limits
            resources = {
                "num_cpus": 0,  # trials may hold every CPU, and a read that waited for one would hang them
                "compute": ray.data.TaskPoolStrategy(size=TASKS_AT_ONCE),
                "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            }
        return ray.data.read_datasource(_Calls(calls), override_num_blocks=len(calls), **resources)


def _blocks(dataset: ray.data.Dataset) -> Iterator[ray.ObjectRef]:
    return (block for bundle in dataset.iter_internal_ref_bundles() for block in bundle.block_refs)


def _build(job: ShardJob, preprocessings: Sequence[Preprocessing]) -> list[pa.Table]:
    ensure_shards(job, preprocessings)
    return [pa.table({"images": [len(job.paths)]})]


def _read(file: str) -> list[pa.Table]:
    return [read_shard(file).combine_chunks()]


def _read_several(files: Sequence[str]) -> list[pa.Table]:
    """Side by side, since a bucket is slow to answer. `shard` says which file each row is from."""
    tables = enumerate(side_by_side(read_shard, files, waits=True))
    return [pa.concat_tables(each.append_column("shard", pa.repeat(at, len(each))) for at, each in tables)]


def build_shards(jobs: Sequence[ShardJob], preprocessings: Sequence[Preprocessing]) -> Iterator[int]:
    """Check or build every shard in parallel, yielding each one's number of images as it finishes."""
    with failing_as("Preparing the images", RayError):
        for block in _blocks(_dataset([partial(_build, job, preprocessings) for job in jobs])):
            yield ray.get(block)["images"][0].as_py()


@dataclass(frozen=True)
class ResidentShards(Shards):
    """Held once per node in shared memory, for all trials and epochs."""

    blocks: tuple[ray.ObjectRef, ...]

    @classmethod
    def of(cls, shards: Shards) -> "ResidentShards":
        with failing_as("Reading the shards", RayError):
            blocks = _dataset([partial(_read, file) for file in shards.files]).materialize().to_arrow_refs()
        assert len(blocks) == len(shards.files)
        return cls(**vars(shards), blocks=tuple(blocks))

    def tables(self, indices: Sequence[int]) -> Iterator[pa.Table]:
        return iter(ray.get([self.blocks[index] for index in indices]))


class StreamedShards(Shards):
    """Read again on each pass, on the trainer's own node and a window ahead of it."""

    def tables(self, indices: Sequence[int]) -> Iterator[pa.Table]:
        together = int(
            np.clip(BYTES_PER_TASK // (self.rows * prod(self.array_shape)), 1, MOST_SHARDS_PER_TASK)
        )
        parts = batched((self.files[index] for index in indices), together, strict=False)
        for block in _blocks(_dataset([partial(_read_several, part) for part in parts], stream=True)):
            table = ray.get(block)
            _, starts, counts = np.unique(table["shard"].to_numpy(), return_index=True, return_counts=True)
            yield from map(table.slice, starts, counts)

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        # A view would pin its block, and a window of pinned blocks could fill the object store.
        return ahead(map(np.copy, super().read(indices)), self.window)
