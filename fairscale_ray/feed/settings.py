"""The `feed:` section of a study file."""

from typing import Literal

from pydantic import Field

from fairscale_ray.common.settings import Settings


class FeedSettings(Settings):
    shard_rows: int | None = Field(None, ge=1, le=100_000)
    """The most images per shard. By default 256, or fewer where that would exceed 16 MB."""
    window_mb: float = Field(512, gt=0)
    """An epoch shuffles the shards, then the rows within each run of shards of this size. A streaming worker
    holds one such window and reads the next."""
    mode: Literal["auto", "materialise", "stream"] = "auto"
    """`auto` keeps the shards in Ray's object store if they fill at most half of it. Results do not depend
    on it."""
