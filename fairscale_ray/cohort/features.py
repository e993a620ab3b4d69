"""Precomputed features in place of images: an array in the table's order, or a table with an id per row."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.cohort.folder import last_parts, without_suffix
from fairscale_ray.cohort.readers.records import Records
from fairscale_ray.cohort.settings import ID_COLUMNS, OWN_COLUMNS, DataSettings
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import as_ids, as_numbers, find_column, id_key, read_table

IN_FILE_ORDER = ("table", "nih", "phantom")  # the other readers join and sort their tables
_ROW_NUMBERS = r"(?i)|index|unnamed: \d+"


class Vectors(NamedTuple):
    values: np.ndarray
    """(rows, width), in float32."""
    names: tuple[str, ...]
    """Of the features; blank where the file gives none."""
    ids: pd.Series | None = None
    others: pd.DataFrame | None = None
    """A table's columns that are not features; None for an array."""

    def hashes(self) -> np.ndarray:
        """They play the part of an image's pixels in naming results."""
        digests = b"".join(hashlib.sha256(row.data).digest()[:8] for row in self.values)
        return np.frombuffer(digests, np.uint64)


def read_vectors(
    source: Location | pd.DataFrame,
    encoding: str,
    other_columns: Iterable[str] = (),
    id_column: str = "",
    wanted: Sequence[str] = (),
) -> Vectors:
    """A table's features are its `wanted` columns, or else all but the id, row numbers and `other_columns`."""
    name = "The table" if isinstance(source, pd.DataFrame) else source.name
    if isinstance(source, Location) and not source.info().is_file:
        raise InputError(f"There is no file of features at {source}. Check the path.")
    if isinstance(source, Location) and name.lower().endswith((".npy", ".npz", ".pt", ".pth", ".pkl", ".h5")):
        values = _read_array(source)
        return Vectors(values, ("",) * values.shape[1])
    table = read_table(source, encoding=encoding)
    if table.empty or table.columns.has_duplicates:
        raise InputError(f"{name} has {'no rows' if table.empty else 'two different columns of one name'}.")
    key = find_column(table, *filter(None, [id_column]), *ID_COLUMNS) or _first_if_text(table)
    other = {key, *(find_column(table, each) for each in (*other_columns, *OWN_COLUMNS))}
    names = [each for each in table if each not in other and not re.fullmatch(_ROW_NUMBERS, each)]
    ids = None if key is None else as_ids(table[key])
    if lists := [each for each in names if table[each].dtype == object and _holds_lists(table[each])]:
        values = _stacked(table, lists, name)
        return Vectors(values, ("",) * values.shape[1], ids, table.drop(columns=lists))
    if absent := [each for each in wanted if each not in table]:
        raise InputError(f"{name} lacks the features {some(map(repr, absent))}.")
    names = list(wanted) or _without_strays(names, name)
    values = np.empty((len(table), len(names)), np.float32)
    for position, each in enumerate(names):
        values[:, position] = as_numbers(table[each])
    if len(empty := np.flatnonzero(np.isnan(values).all(0))):
        raise InputError(f"In {name}, the column {names[empty[0]]!r} is empty. Fill it in, or remove it.")
    return Vectors(values, tuple(names), ids, table.drop(columns=names))


def study_vectors(root: Location, settings: DataSettings, dataset_columns: Iterable[str]) -> Vectors:
    file = root.resolve(str(settings.features))
    return read_vectors(file, settings.encoding, dataset_columns, settings.columns.get("path", ""))


def locate_vectors(records: Records, vectors: Vectors, settings: DataSettings) -> pd.DataFrame:
    """As `Folder.locate`. The stamp is the vector's hash, and NaN if the row has none or one with a blank in it."""
    if vectors.ids is not None:
        position = _positions(records, vectors, vectors.ids)
    elif vectors.others is not None:
        raise InputError(f"data.features has no column of ids. Call it one of: {some(ID_COLUMNS, 8)}.")
    elif settings.format not in IN_FILE_ORDER:
        raise InputError(f"data.features: {settings.format} has no one order of rows. Give a table with ids.")
    elif len(vectors.values) != len(records.table):
        raise InputError(
            f"data.features has {len(vectors.values):,} rows and the dataset's table {len(records.table):,}. "
            "Give one for each row of the table, in its order, or a table with ids."
        )
    else:
        position = np.arange(len(records.table))
    _refuse_labels(records, vectors, position)
    usable = (position >= 0) & np.isfinite(vectors.values).all(1)[position]
    stamps = pd.Series(vectors.hashes()[position], records.table.index).astype("str").where(usable)
    return pd.DataFrame({"image": records.file, "path": None, "stamp": stamps})


def same_features(names: Sequence[str], others: Sequence[str]) -> bool:
    return len(names) == len(others) and (tuple(names) == tuple(others) or not any(names) or not any(others))


def _read_array(file: Location) -> np.ndarray:
    try:
        with file.open() as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {file.name} as features: {error!s:.100}. Save one array of numbers with numpy.save."
        ) from None
    if array.ndim != 2 or array.dtype.kind not in "fiub" or not array.size:
        raise InputError(
            f"{file.name} holds {array.dtype} of shape {array.shape}. Features are (rows, width) numbers."
        )
    return np.ascontiguousarray(array, np.float32)


def _first_if_text(table: pd.DataFrame) -> str | None:
    """Unnamed numbers are a feature, or row numbers, which could match ids by accident."""
    cells = table.iloc[:, 0].dropna().head(100)
    if _holds_lists(cells) or cells.astype("str").str.fullmatch(r"[\d\s.,eE+-]+").all():
        return None
    return table.columns[0]


def _holds_lists(cells: pd.Series) -> bool:
    return bool(cells.dropna().head(1).map(np.ndim).any())


def _stacked(table: pd.DataFrame, lists: Sequence[str], source: str) -> np.ndarray:
    if len(lists) > 1:
        raise InputError(f"{source} has several columns of vectors: {some(lists)}. Keep one.")
    present = table[lists[0]].dropna()
    if present.map(len).nunique() > 1:
        raise InputError(f"The vectors in {source} differ in length. Give every row the same features.")
    values = np.full((len(table), len(present.iloc[0])), np.nan, np.float32)
    values[present.index] = np.stack(present.to_list())
    return values


def _without_strays(names: list[str], source: str) -> list[str]:
    """One column beside hundreds that are numbered is an id or a label, and must not be learnt from."""
    if not names:
        raise InputError(f"{source} has no column of features that the dataset's own table lacks.")
    strays = [name for name in names if not name[-1].isdigit()]
    if 0 < len(strays) <= len(names) / 4:
        raise InputError(
            f"In {source}, {some(map(repr, strays))} is not numbered like the features. Remove it, or number it "
            "if it is one."
        )
    return names


def _refuse_labels(records: Records, vectors: Vectors, position: np.ndarray) -> None:
    for label, cells in records.findings.items():
        rows = np.flatnonzero((position >= 0) & cells.notna())[:5000]
        truth = cells.to_numpy()[rows]
        copies = np.flatnonzero((vectors.values[position[rows]] == truth[:, None]).all(0))
        if len(copies) and len(np.unique(truth)) > 1:
            column = vectors.names[copies[0]] or int(copies[0])
            raise InputError(f"data.features: column {column!r} is a copy of the label {label}. Remove it.")


def _positions(records: Records, vectors: Vectors, ids: pd.Series) -> np.ndarray:
    """Each record's row among the vectors, or −1: by its whole path or, where that names one image, its last part."""
    ours, theirs = (each.str.replace("\\", "/", regex=False) for each in (records.file, ids))
    whole = keys = [id_key(without_suffix(each)) for each in (ours, theirs)]
    short = [id_key(last_parts(each, records.name_parts or 1)) for each in (ours, theirs)]
    if short[0].is_unique and short[1].nunique() == whole[1].nunique():
        keys = short
    distinct = pd.DataFrame({"key": keys[1], "hash": vectors.hashes()}).dropna().drop_duplicates()
    if (twice := distinct["key"].duplicated()).any():
        raise InputError(
            f"data.features has differing rows for {some(ids[distinct.index[twice]].unique())}. Keep one for each."
        )
    found = pd.Index(distinct["key"]).get_indexer(keys[0])
    position = np.append(distinct.index, -1)[found]
    if not records.name_parts:  # `site-a/1.png` is `1.png` and `/data/site-a/1.png`, but not `site-b/1.png`
        pairs = zip("/" + whole[0], ("/" + whole[1].fillna("")).to_numpy()[position], strict=True)
        position[[not (one.endswith(other) or other.endswith(one)) for one, other in pairs]] = -1
    if (position < 0).all():
        raise InputError(
            f"No id in data.features, such as {ids.iloc[0]!r} in its column {ids.name!r}, names an image of the "
            f"dataset, such as {records.file.iloc[0]!r}. Give both tables the same `path` column."
        )
    return position
