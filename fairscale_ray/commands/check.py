"""`check`: a quick proof that this machine or cluster can run a study."""

import os
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal, chatter_to
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.planning.plan import count_trials
from fairscale_ray.planning.workers import refuse_small_shares
from fairscale_ray.results.folder import check_output
from fairscale_ray.study.loading import Overrides, StudySource, load_study
from fairscale_ray.training.settings import TrainSettings

PathLike = str | os.PathLike[str]


def check(
    study: StudySource | None = None,
    out: PathLike | None = None,
    data: PathLike | None = None,
    overrides: Overrides = (),
    quiet: bool = False,
) -> pd.DataFrame:
    """`node, check, passed, measured, mend`: storage, the feed and a convolution on each node, then an all-reduce.

    With a study, its own devices are tried, and its data must be visible. `out` is where its results would go; nothing
    is left there.
    """
    terminal, settings, trials, roots = Terminal(quiet), TrainSettings(), 1, [data]
    if study is not None:
        loaded = load_study(study, data, overrides)
        arms = study_arms(loaded)
        refuse_small_shares(candidate for arm in arms for candidate in arm.candidates)
        if out is not None:
            check_output(Location.of(out), loaded.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI"))
        settings, trials = loaded.train, count_trials(loaded, arms)
        roots = [each.root for each in (loaded.data, *loaded.external.values()) if each.format != "phantom"]
    elif overrides:
        raise InputError("--set changes a study. Name one.")
    files = [_a_file_in(Location.of(root)) for root in roots if root]
    with ExitStack() as stack:
        own = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(chatter_to(Path(own, "ray.log")))
        # Ray's log keeps the stream that it finds when imported.
        from fairscale_ray.cluster.checking import Outcome, check_nodes
        from fairscale_ray.cluster.connecting import Patience, connect, has_cluster

        if out is None and has_cluster():
            raise InputError(
                "On a cluster, give --out: the shared folder or bucket that results would go to."
            )
        folder = Location.of(out or own)
        shared, is_new = folder / f".check-{uuid.uuid4().hex}", not folder.exists()
        stack.callback(lambda: folder.remove() if is_new and not folder.listing() else None)
        stack.callback(shared.remove)
        cluster = stack.enter_context(connect(None))
        patience = Patience(terminal.say, settings.wait_minutes)
        if study is None:
            cluster.await_any(patience)
        layout = cluster.lay_out(settings, trials, patience)
        outcomes = [Outcome("all", "room for trials", True, str(layout))] * (study is not None)
        terminal.say("Checking each node")
        return pd.DataFrame([*outcomes, *check_nodes(cluster, layout, shared, files)])


def _a_file_in(folder: Location) -> Location:
    """Without listing a whole dataset."""
    waiting = [folder] * folder.is_dir()
    while waiting:
        inside = waiting.pop()
        listing = inside.listing()
        if files := [name for name, info in listing.items() if info.is_file]:
            return inside / min(files)
        waiting += [inside / name for name in listing]
    raise InputError(f"There is no file under {folder}. Check data.root or --data.")
