"""Columns that show a table to hold several audits at once: splits, findings or models."""

import pandas as pd

from fairscale_ray.common.errors import InputError, some, suggest
from fairscale_ray.common.groups import name_words
from fairscale_ray.common.tables import SPLIT_SPELLINGS, as_text, split_names

_FINDING_WORDS = {"finding", "pathology", "abnormality", "task"}
_STACKED_WORDS = _FINDING_WORDS | {
    "findings", "label", "class", "disease", "condition", "diagnosis", "target", "model", "method", "algorithm", "seed",
}  # fmt: skip
# These tell apart the images of one exam, or the exams of one patient.
_IMAGE_WORDS = {
    "view", "projection", "position", "side", "laterality", "eye", "slice", "series", "sequence", "phase", "modality",
    "visit", "time", "timepoint", "date", "year", "round", "follow", "followup", "image", "exam", "study", "scan",
}  # fmt: skip
_VIEWS = r"(?i)pa|ap|ll|lat|lateral|frontal|l|r|left|right|od|os|[lr]?-?(cc|mlo)"
_NUMBERS_AND_DATES = r"[\d\s.,:/eT+%-]+"
_MOST_VALUES = 1000
_FEWEST_KEYS = 5


def split_column(table: pd.DataFrame) -> pd.Series | None:
    """The `split_names` of a column called `split`, or else of one that holds two of train, validation and test."""
    for name, cells in table.items():
        if str(name).strip().casefold() == "split":
            return split_names(cells)
    for _, cells in table.items():
        names = set(split_names(cells.drop_duplicates())) if _has_few_values(cells) else set()
        if len(names & SPLIT_SPELLINGS.keys()) > 1:
            return split_names(cells)
    return None


def rows_of_split(names: pd.Series, wanted: str | None, usual: str) -> pd.Series:
    """The `wanted` rows. With none asked for, all rows of a single split, or else the `usual` one."""
    present = list(names.dropna().unique())
    if wanted is None and len(present) < 2:
        return pd.Series(True, names.index)
    name = usual if wanted is None else split_names(pd.Series([wanted])).item()
    if name not in present:
        mend = "Name one with --split." if usual == "test" else "Give a table of validation rows alone."
        raise InputError(
            f"Column {names.name!r} has no {name!r} rows, and splits are never pooled. {mend} "
            f"{suggest(name, present)}"
        )
    return names == name


def refuse_stacked(table: pd.DataFrame, keys: list[pd.Series], truth: pd.Series, grouped: set[str]) -> None:
    """Refuse a table with a row per finding or per model: a gap in one would be diluted by the others.

    `keys` are the ids of patients and of exams. `grouped` are the columns that the user groups by.
    """
    for name, cells in table.items():
        words = name_words(str(name))
        named = bool(words & _STACKED_WORDS)
        if not named and (name in grouped or words & _IMAGE_WORDS or not _is_category(cells)):
            continue
        if not (_has_few_values(cells) and 1 < cells.nunique() <= _MOST_VALUES):
            continue
        # A column that the label was made from has one label for each of its values.
        has_own_labels = truth.groupby(cells).transform("nunique").gt(1).mean() > 0.5
        is_finding = named and words <= _FINDING_WORDS | {"name", "id", "type", "code"}
        if (is_finding and has_own_labels) or any(
            _repeats(key, cells, named and has_own_labels) for key in keys
        ):
            raise InputError(
                f"The table has a row for each {name!r} ({some(cells.dropna().unique(), 3)}), and pooling them "
                f"could hide a gap in one. If these are findings, add --finding {name!r}. Give models a score "
                f"column each. If these are different images of one finding, remove the column {name!r}."
            )


def _has_few_values(cells: pd.Series) -> bool:
    """Judged on a sample, so that a wide table stays quick."""
    return cells.iloc[:: max(1, len(cells) // (4 * _MOST_VALUES))].nunique() <= _MOST_VALUES


def _is_category(cells: pd.Series) -> bool:
    """Text that is neither a number, a date nor the view of an image."""
    values = as_text(cells.dropna().head(_MOST_VALUES))
    return not (values.str.fullmatch(_VIEWS) | values.str.fullmatch(_NUMBERS_AND_DATES)).all()


def _repeats(key: pd.Series, cells: pd.Series, likely: bool) -> bool:
    """Whether nearly every key has each value equally often or, in a `likely` column, most have several."""
    counts = cells.groupby([key, cells]).size().groupby(level=0).agg(["size", "min", "max", "sum"])
    several = (counts["size"] > 1) & (counts["min"] == counts["max"])
    crossed = several if likely else several & (counts["size"] == cells.nunique())
    share = counts["sum"][crossed].sum() / len(cells)
    return crossed.sum() >= _FEWEST_KEYS and share > (0.5 if likely else 0.9)
