"""A study's cohorts, from their settings to shards, with every unreadable image accounted for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.errors import InputError, RunError, some
from fairscale_ray.feed.corpus import Corpus
from fairscale_ray.storage import Place
from fairscale_ray.study import Study
from fairscale_ray.sweep.arms import Arm
from fairscale_ray.sweep.cohorts import INTERNAL
from fairscale_ray.tables import write_csv
from fairscale_ray.terminal import Terminal


def lay_out_corpora(
    study: Study, cohorts: Mapping[str, Cohort], arms: Sequence[Arm], work: Place
) -> dict[str, Corpus]:
    views = list(dict.fromkeys(candidate.view for arm in arms for candidate in arm.candidates))
    corpora = {}
    for name, cohort in cohorts.items():
        try:
            corpora[name] = Corpus.lay_out(cohort, views, study.feed, work / "shards")
        except InputError as error:
            raise InputError(f"external.{name}: {error}" if name else str(error)) from None
    return corpora


def build_corpora(corpora: Mapping[str, Corpus], terminal: Terminal) -> None:
    """Check every shard and build those that need it, on the Ray that is running."""
    from fairscale_ray.feed.ray_data import build_shards

    for name, corpus in corpora.items():
        images = len(corpus.cohort.rows)
        with terminal.progress(f"Preparing {images:,} images" + (name and f" of {name}"), images) as update:
            for done in accumulate(build_shards(corpus.jobs, list(corpus.shards), corpus.folder)):
                update(done)
        if not corpus.read_receipts():
            raise RunError(
                f"Shards that the workers wrote are not in {corpus.folder}. Is that folder shared?"
            )


def account_for_unreadable(
    study: Study, corpora: Mapping[str, Corpus], out: Place, terminal: Terminal
) -> None:
    problems, listing = {name: corpus.problems() for name, corpus in corpora.items()}, out / "unreadable.csv"
    if (every := pd.concat(problems)).empty:
        listing.remove()
        return
    write_csv(every, listing)
    for name, data in {INTERNAL: study.data, **study.external}.items():
        if len(own := problems[name]) and not data.skip_unreadable:
            section = f"external.{name}" if name else "data"
            raise InputError(
                f"{len(own):,} image(s) are missing or unreadable: {some(own['image'])}.\nThe first: "
                f"{own['problem'].iloc[0]}\n{listing} lists them all. Mend them, or set "
                f"{section}.skip_unreadable to true to leave them out and count them by group."
            )
    terminal.say(f"Leaving out {len(every):,} missing or unreadable image(s), listed in {listing}")


def readable(corpora: Mapping[str, Corpus]) -> dict[str, Corpus]:
    def without_unreadable(corpus: Corpus) -> Corpus:
        dropped = corpus.cohort.rows["slot"].isin(corpus.unreadable)
        return replace(corpus, cohort=corpus.cohort.without(dropped, "missing or unreadable image"))

    return {name: without_unreadable(corpus) for name, corpus in corpora.items()}
