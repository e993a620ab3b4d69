"""Bringing columns from another table to the rows of the first, with every row accounted for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.joins import among, look_up
from fairscale_ray.common.tables import as_ids, find_column, id_key

# Finest first, as an exam may have several images.
_EXAM_IDS = (
    r"(image|img|file|dicom|sop)(path|name|id|index|uid|instanceuid)|image|file",
    r"accession(number|num|no|id)?|acc(no|num)|(exam|study|scan)(id|uid|instanceuid|number|no)|exam",
)


def exam_columns(table: pd.DataFrame) -> list[str]:
    """The columns whose names say that they identify an image or an exam."""
    plain = {name: re.sub(r"[\W_]+", "", name).casefold() for name in table.columns}
    return [name for pattern in ("path", *_EXAM_IDS) for name in plain if re.fullmatch(pattern, plain[name])]


class Ids(NamedTuple):
    """The columns that the user named."""

    patient: str | None
    exam: str | None


@dataclass(frozen=True)
class Keys:
    """The id of each row in both tables."""

    first: pd.Series
    second: pd.Series
    table: str
    """What the second is called, such as `third table`."""
    by_patient: bool = False

    @classmethod
    def choose(
        cls, first: pd.DataFrame, second: pd.DataFrame, table: str, on: str | None, ids: Ids, has_labels: bool
    ) -> "Keys":
        """`on`; or else `path`, an exam's id if the second table describes exams, or the patient."""
        patient = ids.patient

        def named(ours: str | None, theirs: str = "") -> Keys | None:
            own, other = ours and find_column(first, ours), ours and find_column(second, theirs or ours)
            return (
                cls(as_ids(first[own]), as_ids(second[other]), table, ours == patient)
                if own and other
                else None
            )

        keys = named(*on.split("=", 1)) if on else named("path")
        if not (keys or on):
            keys, exams = (
                named(patient),
                next(filter(None, map(named, [*exam_columns(first), ids.exam])), None),
            )
            if exams and not keys:
                keys = exams
            elif exams and keys and (has_labels or keys.second.dropna().duplicated().any()):
                keys = keys._narrowed(exams)
        if keys is None:
            tried = " or ".join(map(repr, [on] if on else filter(None, ["path", patient])))
            raise InputError(
                f"The {table} and those before it do not both have {tried}. Name the column that they share with "
                "--on, or with --on FIRST=SECOND if its names differ."
            )
        keys._check()
        return keys

    def _narrowed(self, exams: "Keys") -> "Keys":
        """Patient and exam together, since exams are often numbered within each patient."""
        self._check()
        exams._check()
        name = f"{self.first.name} and {exams.first.name}"
        return Keys(
            (self.first + " " + exams.first).rename(name), self.second + " " + exams.second, self.table
        )

    def _check(self) -> None:
        matched = among(self.first, self.second)
        spare = self.second[~among(self.second, self.first)].dropna()
        if (respelt := among(id_key(self.first[~matched]), id_key(spare))).any():
            raise InputError(
                f"{respelt.sum():,} ids in {self.first.name!r}, such as {self.first[respelt.idxmax()]!r}, match the "
                f"{self.table} only without their leading zeros or in another case. Save the id column as text, "
                "spelt alike, in both tables."
            )
        if not matched.any():
            ours, theirs = (next(iter(ids.dropna()), None) for ids in (self.first, self.second))
            raise InputError(
                f"No {self.first.name!r} is in both tables: one has {ours!r} and the other {theirs!r}. "
                "Name the column that they share with --on."
            )


Odd = dict[str, pd.Series]  # marked rows, by what is odd about them


def join(
    keys: Keys, other: pd.DataFrame, links: pd.DataFrame, decisive: Sequence[str], shared: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, Odd, Odd]:
    """The values of `other` and of `links` for each row of the first table, then the odd rows of each table.

    Where rows with one id disagree, that value is missing, as no row is preferred to another. In a `decisive`
    column, such as a label, that is refused: the key is too coarse, and one of `shared` may be finer.
    """
    used = among(keys.second, keys.first)
    values, disputed = look_up(keys.first, other, keys.second)
    for name in disputed.columns[disputed.any()].intersection(decisive):
        offer = f" Both tables also have {some(map(repr, shared))}." if shared else ""
        raise InputError(
            f"The {keys.table} gives {keys.first[disputed[name]].nunique():,} of its {keys.first.name!r} more "
            f"than one {name!r}. Keep one row for each, or join on a finer id with --on.{offer} If it has a row "
            "for each positive finding, give it with --events."
        )
    names = some(dict.fromkeys(map(_plain, other.columns)), 8) or "ids"
    ours = {
        f"Rows with no match in the {keys.table}, whose {names} count as missing": ~among(
            keys.first, keys.second
        )
    }
    for name, rows in disputed.items():
        ours[
            f"Rows whose matches in the {keys.table} disagree on {_plain(name)}, which counts as missing"
        ] = rows
    theirs = {
        f"Rows of the {keys.table} that match no audited row": ~used,
        f"Rows of the {keys.table} that repeat an id, merged with its first row": used
        & keys.second.duplicated(),
    }
    return values, look_up(keys.first, links, keys.second)[0], ours, theirs


def refuse_shared_events(keys: Keys, exams: pd.Series | None) -> None:
    """A diagnosis on one visit says nothing of the patient's other visits, so only the user may spread it over them."""
    is_first = (
        np.ones(len(keys.first), bool)
        if exams is None
        else ~pd.concat([keys.first, exams], axis=1).duplicated()
    )
    cases = keys.first[is_first & among(keys.first, keys.second)]
    if keys.by_patient and cases.duplicated().any():
        raise InputError(
            f"The events name only the patient, and {cases[cases.duplicated()].nunique():,} of those patients have "
            "several rows. Add each event's exam or image id. If an event holds for all of a patient's rows, say so "
            f"with --on {keys.first.name}."
        )


def join_events(keys: Keys, labels: pd.DataFrame) -> tuple[pd.DataFrame, Odd, Odd]:
    """As `join`, from a table of positives: a row is positive if any of its events is, and negative with none."""
    positive, uncertain = (
        (labels == value).groupby(keys.second).any().reindex(keys.first, fill_value=False)
        for value in (1, -1)
    )
    values = positive.astype(float).mask(uncertain & ~positive, -1).set_axis(keys.first.index)
    matched = among(keys.first, keys.second)
    ours = {
        "Rows with no event, which count as negative": ~matched,
        f"Rows that share their {keys.first.name}, and so its events, with other rows": matched
        & keys.first.duplicated(keep=False),
    }
    return (
        values,
        ours,
        {"Events that match no audited row, and so count in no rate": ~among(keys.second, keys.first)},
    )


def field_name(role: str, spec: str) -> str:
    """A cohort's column that is no label and no attribute, and so can clash with neither."""
    return f"{spec}\0{role}"


def _plain(name: object) -> str:
    return attribute_name(str(name).partition("\0")[0]) if "\0" in str(name) else str(name)
