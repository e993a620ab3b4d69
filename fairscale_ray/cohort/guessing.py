"""A first `data:` section for a dataset that has no reader: its table, and what each column is."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fairscale_ray.cohort.folder import Folder, last_parts, without_suffix
from fairscale_ray.cohort.readers.records import CSV
from fairscale_ray.cohort.readers.table import MANIFEST, WHO_IS_THE_PATIENT, name_parts
from fairscale_ray.cohort.roles import (
    could_group_by,
    label_settings,
    named_roles,
    patient_candidates,
    whole_numbers,
)
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.joins import among
from fairscale_ray.common.tables import as_text, find_column
from fairscale_ray.imaging.colour import IMAGES_SAMPLED, are_colour
from fairscale_ray.imaging.files import is_volume, may_be_dicom

MOST_TABLES, MOST_COLUMNS_TRIED = 40, 100


@dataclass
class Guess:
    data: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_split: bool = False


@dataclass
class Candidate:
    """A table, and its column that names the most images."""

    file: str
    table: pd.DataFrame
    column: str | None
    images: set[str]

    @classmethod
    def of(cls, file: str, table: pd.DataFrame, folder: Folder) -> "Candidate":
        table = table.loc[:, ~table.columns.duplicated()]
        files = folder.unmasked()["file"]
        whole, bare = pd.concat([folder.files["file"], without_suffix(files)]), last_parts(files, 1)

        def found(column: str) -> set[str]:
            cells = as_text(table[column]).dropna().drop_duplicates().str.replace("\\", "/", regex=False)
            cells = cells.str.removeprefix(f"{folder.root}/").str.removeprefix("./")
            stems = without_suffix(cells)
            return set(stems[among(cells, whole) | among(stems, bare if name_parts(cells) else whole)])

        named = named_roles(table).get("path")
        each = {
            column: found(column) for column in [*filter(None, [named]), *table.columns[:MOST_COLUMNS_TRIED]]
        }
        column = max(each, key=lambda name: len(each[name]))
        # Small numbers, such as ages, match some images called 1.png and 2.png by chance.
        is_id = 4 * len(each[column]) > min(len(table), len(files))
        return cls(file, table, column, each[column]) if is_id else cls(file, table, named, set())


def candidates(folder: Folder) -> list[Candidate]:
    """Those that name images, the likeliest first. A manifest is taken at its word."""
    if manifest := folder.find(MANIFEST):
        return [Candidate.of(str(manifest).removeprefix(f"{folder.root}/"), folder.read(manifest), folder)]
    found, faults = [], []
    files = folder.matches(f"[^/]*{CSV}")
    for file in sorted(files, key=lambda name: name.count("/"))[:MOST_TABLES]:
        try:
            found.append(Candidate.of(file, folder.read(folder.root / file), folder))
        except InputError as error:
            faults.append(error)
    if faults and not any(each.images for each in found):
        raise faults[0]

    def merit(each: Candidate) -> tuple[bool, int, int]:
        labels = label_settings(each.table, named_roles(each.table).values(), prefer_flags=False)
        return bool(labels), len(each.images), len(labels.get("labels", ()))

    return sorted((each for each in found if each.images), key=merit, reverse=True)


def guess(folder: Folder, main: Candidate, others: list[Candidate]) -> Guess:
    is_manifest = main.file in set(folder.matches(MANIFEST.pattern))
    made = Guess({} if is_manifest else {"tables": {MANIFEST.key: main.file}}, [f"The table is {main.file}."])
    table = _joined(main, others, made)
    roles = named_roles(table) | ({"path": main.column} if main.column else {})
    if renamed := {name: column for name, column in roles.items() if find_column(table, name) != column}:
        made.data["columns"] = renamed
        made.notes.append(
            f"Guessed: {some((f'{name} is {column!r}' for name, column in renamed.items()), 9)}."
        )
    made.data |= label_settings(table, roles.values(), prefer_flags=is_manifest) or {"labels": []}
    made.data["attributes"] = [name for name in roles if name not in ("path", "patient")]
    if words := {
        name: each
        for name in made.data["attributes"]
        if name != "age" and (each := whole_numbers(table[roles[name]]))
    }:
        made.data["recode"] = words
    made.has_split = find_column(table, "split") is not None
    in_headers = []
    if main.column:
        _about_repeats(table, main.column, made)
        in_headers = _about_images(folder, as_text(table[main.column]).dropna(), list(roles), made)
    if "patient" not in [*roles, *in_headers]:
        ids = patient_candidates(table, main.column)
        made.notes.append(f"{WHO_IS_THE_PATIENT}{f' These could be it: {some(ids)}.' if ids else ''}")
    used = [
        *roles.values(),
        *made.data.get("labels", ()),
        made.data.get("class_column"),
        made.data.get("list_column"),
    ]
    if more := could_group_by(table.drop(columns=used, errors="ignore")):
        made.notes.append(f"These could be attributes too: {some(more, 12)}.")
    return made


def _joined(main: Candidate, others: list[Candidate], made: Guess) -> pd.DataFrame:
    """With the tables that say more of the patients behind the same images."""
    table = main.table
    for other in others:
        new = [column for role, column in named_roles(other.table).items() if role not in named_roles(table)]
        if new and other.column == main.column and 2 * len(main.images & other.images) > len(main.images):
            made.data.setdefault("join", []).append(other.file)
            more = other.table.drop_duplicates(other.column)
            table = table.merge(more[[other.column, *more.columns.difference(table.columns)]], "left")
        elif left_out := len(other.images - main.images):
            made.notes.append(f"{other.file} names {left_out:,} other images, which are not used.")
    return table


def _about_repeats(table: pd.DataFrame, path: str, made: Guess) -> None:
    flags = [name for name in made.data.get("labels", ()) if name in table]
    if flags and (table.groupby(path)[flags].nunique() > 1).any(axis=None):
        made.data["repeats"] = "majority"
        made.notes.append("Some images have several rows whose labels differ. The majority decides.")


def _about_images(folder: Folder, files: pd.Series, roles: list[str], made: Guess) -> list[str]:
    """Returns what DICOM headers add to the table."""
    files, parts = files.drop_duplicates(), name_parts(files)
    try:
        found = folder.find_images(files, parts, None, None)
    except InputError:  # several copies, as of full and of reduced size
        named = folder.unmasked()["file"].pipe(
            lambda each: each[among(last_parts(each, 1), without_suffix(files))]
        )
        ((below, _),) = Counter(named.sort_values().str.rpartition("/")[0]).most_common(1)
        made.data["images"] = below or "."
        made.notes.append(f"Several folders hold these images. Those in {made.data['images']} are used.")
        found = folder.find_images(files, parts, below, None)
    if missing := int(found["stamp"].isna().sum()):
        made.notes.append(
            f"{missing:,} of its {len(files):,} images were not found. To go on without them, set data.skip_unreadable."
        )
    if found["path"].map(is_volume).mean() > 0.5:
        made.data["volumes"] = True
        return []
    paths = found["path"][found["stamp"].notna()]
    paths = list(paths.sample(min(IMAGES_SAMPLED, len(paths)), random_state=0))
    if are_colour(paths):
        made.data["colour"] = True
    if not any(map(may_be_dicom, paths)):
        return []
    from fairscale_ray.imaging.headers import read_headers

    headers = read_headers(paths)
    if added := [name for name in headers if name not in roles and headers[name].nunique() > 1]:
        made.data["attributes"] += [name for name in added if name != "patient"]
        made.notes.append(f"From the DICOM headers come: {some(added)}.")
    return added
