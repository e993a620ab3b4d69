"""What a study file meant when its folder's results were made. They keep that meaning, and so do seeds added later."""

from collections.abc import Iterator
from typing import Any

from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.results.record_file import read_provenance
from fairscale_ray.study.schema import Study
from fairscale_ray.study.sections import ArmSettings


def as_published(study: Study, out: Location, guessed_colour: bool) -> tuple[Study, list[str]]:
    """The study with the meanings of 0.1.0 spelt out where its results have them, and a sentence about each."""
    arms, remarks, by_epochs, in_grey = [], [], False, False
    for arm in study.methods:
        published = next(_settings(arm, out), None)
        if published and (earlier := arm.as_prior_offset()) != arm:
            made_with = {*published["methods"], *published["after training"]}
            if made_with == set(earlier.parts) - {"baseline"}:
                remarks.append(f"In this folder {arm.title} stays {earlier.method}, which made its results.")
                arm = earlier
        by_epochs |= bool(
            published and published["model"]["frozen"] and not published["train"].get("converge")
        )
        in_grey |= bool(published and published["preprocessing"].get("channels") != Channels.COLOUR)
        arms.append(arm)
    changes: dict[str, Any] = {"methods": tuple(arms)} if remarks else {}
    if by_epochs and "converge" not in study.train.model_fields_set:
        remarks.append("In this folder frozen heads are still trained by epochs, as its results were.")
        changes["train"] = study.train.model_copy(update={"converge": False})
    if in_grey and guessed_colour and study.data.colour:
        remarks.append(
            "In this folder images stay grey, as in its results. For colour, set data.colour to true."
        )
        changes["data"] = study.data.model_copy(update={"colour": False})
    return study.model_copy(update=changes), remarks


def _settings(arm: ArmSettings, out: Location) -> Iterator[dict[str, Any]]:
    folder = out / "predictions" / arm.title
    for name in sorted(folder.listing()):
        if name.endswith(".parquet") and (provenance := read_provenance(folder / name)):
            yield provenance["settings"][0]
