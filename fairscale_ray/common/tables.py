"""Tables as people save them, and CSV files that are safe to open in a spreadsheet."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.storage import Location

type Source = str | os.PathLike[str] | Location | pd.DataFrame
Uncertain = Literal["negative", "positive", "missing", "drop"]

UTF8 = "utf-8"
MOST_LINE_BYTES = 1 << 22
MOST_COLUMNS = 20_000
MOST_LABELS = 200
MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "–", "—", "?", "."})
SPLIT_SPELLINGS = {
    "train": r"train(ing)?",
    "validation": r"val|valid|validate|validation|dev|tune|tuning",
    "test": r"test(ing)?|hold ?out|held ?out",
}
LABEL_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "t", "positive", "pos", "present", "detected"), "1"),
    **dict.fromkeys(
        ("no", "n", "false", "f", "negative", "neg", "absent", "not present", "not detected"), "0"
    ),
    **dict.fromkeys(("uncertain", "equivocal", "indeterminate"), "-1"),
}
_HEADER_SEARCH_ROWS = 30
_LONG_LINE = f"a row is longer than the limit of {MOST_LINE_BYTES >> 20} MB, or a quote is never closed"
_FORMULA_START = r"[=+\-@\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"


def read_table(
    source: Source, expect: Sequence[str] = (), encoding: str = UTF8, likely: Sequence[str] = ()
) -> pd.DataFrame:
    """Read CSV, TSV (either also gzipped), a workbook or Parquet.

    Cells of text files and workbooks come back as trimmed text, NaN where blank. Columns that loosely
    match a name in `expect` take that name, and each such name must be there. Names in `likely` help to
    find the header.
    """
    if isinstance(source, pd.DataFrame):
        name, frame = "The table", source.rename(columns=str)
    else:
        location = Location.of(source)
        name, frame = location.name, _read_file(location, [*expect, *likely], encoding)
    frame = _without_twins(frame)
    renamed: dict[str, str] = {}
    for wanted in expect:
        found = find_column(frame, wanted)
        if found is None or renamed.setdefault(found, wanted) != wanted:
            raise InputError(f"{name} has no column {wanted!r}. {suggest(wanted, frame.columns)}")
    return frame.rename(columns=renamed).reset_index(drop=True)


def find_column(frame: pd.DataFrame, *names: str) -> str | None:
    """The column for the first name that has one, ignoring case, spaces, hyphens and underscores."""
    for name in names:
        found = [column for column in frame.columns if column == name] or [
            column for column in frame.columns if loose(column) == loose(name)
        ]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns could be {name!r}: {found}. Rename all but one.")
        if found:
            return found[0]
    return None


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, NaN where blank. Whole numbers lose their `.0`, so that ids from any format agree."""
    text = column.astype("str").str.strip()
    if pd.api.types.is_float_dtype(column) or column.dtype == object:
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text == "")


def as_ids(column: pd.Series) -> pd.Series:
    """As `as_text`, but ids that have lost digits are refused: they would merge different people."""
    ids = as_text(column)
    rounded = ids.str.fullmatch(r"\d(?:[.,]\d+)?[eE]\+\d+")
    if column.dtype == np.float32:
        rounded |= column.abs() >= 2**24
    refuse_cells(column, rounded, "is an id that a spreadsheet has rounded. Export it again with ids as text")
    return ids


def id_key(ids: pd.Series) -> pd.Series:
    """What spellings of one id share: saving a table can change its case, leading zeros and `.0`."""
    return unpadded(as_text(ids).str.casefold())


def unpadded(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"^0*(\d+?)(?:\.0+)?$", r"\1", regex=True)


def as_patients(column: pd.Series) -> pd.Series:
    """Patient ids. One patient under two spellings would count twice, or land in two splits."""
    patients = as_ids(column)
    distinct = patients.dropna().drop_duplicates()
    keys = id_key(distinct)
    if keys.duplicated().any():
        alike = distinct[keys == keys[keys.duplicated()].iloc[0]]
        raise InputError(
            f"The patient ids {' and '.join(map(repr, alike))} differ only in spelling. "
            "Write them alike if they are one patient, and clearly apart if not."
        )
    return patients


def as_numbers(column: pd.Series) -> pd.Series:
    """Floats, NaN where missing. Reads decimal commas and percentages (85% is 0.85)."""
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.astype("float64")
    else:
        try:
            numbers = column.astype("str").astype("float64[pyarrow]").astype("float64")
        except ValueError:
            numbers = _typed_numbers(column)
    refuse_cells(column, np.isinf(numbers), "is not a finite number. Correct it or leave the cell empty")
    return numbers


def as_labels(column: pd.Series) -> pd.Series:
    """1, 0, −1 (uncertain) or NaN (unknown), from numbers or from words such as yes/no and present/absent."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    words = as_text(pd.Series(distinct)).str.lower().str.replace("−", "-").fillna("")
    values = pd.to_numeric(words.replace(LABEL_WORDS).str.replace(",", "."), errors="coerce")
    unreadable = ~(values.isin([-1, 0, 1]) | words.isin(MISSING_WORDS))
    refuse_cells(
        column, unreadable.to_numpy()[codes], "is not a label. Use 0/1, yes/no, present/absent or a blank"
    )
    return pd.Series(values.to_numpy("float64")[codes], index=column.index, name=column.name)


def settle_uncertain(labels: pd.Series, policy: Uncertain) -> pd.Series:
    """Under `drop`, leaving the row out is the caller's part."""
    return labels.replace(-1, {"negative": 0.0, "positive": 1.0}.get(policy, np.nan))


def split_names(cells: pd.Series) -> pd.Series:
    """In lower case, with `Val`, `dev` and their kin as `validation`, and so on."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    names = as_text(pd.Series(distinct)).str.casefold()
    words = names.str.replace(r"[\s_-]+", " ", regex=True).str.replace(r" ?set$", "", regex=True)
    for name, spellings in SPLIT_SPELLINGS.items():
        names = names.mask(words.str.fullmatch(spellings), name)
    return names.take(codes).set_axis(cells.index).rename(cells.name)


def write_csv(frame: pd.DataFrame, location: Location) -> None:
    location.write_text(csv_text(frame))


def csv_text(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` removes."""
    safe = frame.rename(columns=_defused)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            changed = {cell: _defused(cell) for cell in column.dropna().unique() if _defused(cell) != cell}
            if changed:
                safe.isetitem(position, column.astype(object).replace(changed))
    return safe.to_csv(index=False, lineterminator="\n")


def _defused(cell: object) -> object:
    runs = isinstance(cell, str) and re.match(_FORMULA_START, cell) and not re.fullmatch(_NUMBER, cell)
    return f"'{cell}" if runs else cell


def _without_twins(frame: pd.DataFrame) -> pd.DataFrame:
    """A merge often repeats a column. Identical copies under one name are one column."""
    first: dict[str, int] = {}
    kept = []
    for position, name in enumerate(frame.columns):
        original = first.setdefault(name, position)
        if original == position or not frame.iloc[:, position].equals(frame.iloc[:, original]):
            kept.append(position)
    return frame.iloc[:, kept]


def loose(name: object) -> str:
    """What spellings of one column's name share."""
    return re.sub(r"[\s_\-]+", "", str(name)).casefold()


def refuse_cells(column: pd.Series, bad: pd.Series | np.ndarray, why: str) -> None:
    if len(rows := np.flatnonzero(bad)):
        cell = str(column.iloc[rows[0]])[:60]
        others = f" {len(rows) - 1:,} more rows are like it." if len(rows) > 1 else ""
        raise InputError(
            f"Column {column.name!r}, row {rows[0] + 1} below the header: {cell!r} {why}.{others}"
        )


def _typed_numbers(column: pd.Series) -> pd.Series:
    text = as_text(column).str.lower().str.replace("−", "-")
    text = text.mask(text.isin(MISSING_WORDS))
    percent = text.str.endswith("%")
    text = text.str.rstrip("% \u00a0\u202f")
    has_comma = text.str.contains(",", regex=False)
    could_be_thousands = text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
    if not (has_comma & ~could_be_thousands).any():
        refuse_cells(
            column, has_comma, "could have a decimal or a thousands comma. Write it without the comma"
        )
    text = text.str.replace(",", ".")
    unreadable = text.notna() & ~text.str.fullmatch(_NUMBER)
    refuse_cells(column, unreadable, "is not a number. Correct it or leave the cell empty")
    numbers = text.astype("float64")
    return numbers.mask(percent, numbers / 100)


def _read_file(location: Location, expect: Sequence[str], encoding: str) -> pd.DataFrame:
    if not location.exists() or location.is_dir():
        raise InputError(f"There is no file at {location}. Check the path.")
    suffix = location.name.lower().rpartition(".")[2]
    try:
        if suffix in ("parquet", "pq"):
            frame = pd.read_parquet(location.path, filesystem=location.filesystem)
            return frame.reset_index(drop=frame.index.names == [None])
        is_workbook = suffix in ("xlsx", "xlsm", "xls", "xlsb", "ods")
        frame = (
            _read_workbook(location, expect) if is_workbook else _read_delimited(location, expect, encoding)
        )
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is not a text encoding. Try cp1252 or utf-16.") from None
    except (pa.ArrowException, csv.Error, ValueError, OSError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{location.name} is not {encoding.upper()} text. Name its encoding with --encoding, such as "
                'cp1252 or utf-16, or save it as "CSV UTF-8" or xlsx.'
            ) from None
        cause = _LONG_LINE if "straddl" in str(error) else str(error)[:200]
        raise InputError(f"Cannot read {location.name} as a table: {cause}. Mend or re-save it.") from None
    for position in range(frame.shape[1]):
        text = as_text(frame.iloc[:, position])
        if text.str.startswith("'").any():
            text = text.str.replace(f"^'({_FORMULA_START})", r"\1", regex=True)
        frame.isetitem(position, text)
    return frame.loc[frame.notna().any(axis=1), (frame.columns != "") | frame.notna().any().to_numpy()]


def _find_header(rows: Sequence[Sequence[object]], expect: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How well these rows read as a table, and which of them is its header. Titles fill few cells."""
    wanted = {loose(name) for name in expect}
    filled = [sum(str(cell).strip() != "" for cell in row) for row in rows]
    if not any(filled):
        return (-1, 0), 0
    usual = max(Counter(count for count in filled if count).items(), key=lambda item: item[::-1])[0]
    named = [len(wanted & {loose(cell) for cell in row}) for row in rows]
    header = max(range(len(rows)), key=lambda row: (named[row], filled[row] > 0.6 * usual))
    return (named[header], min(usual, filled[header])), header


def _read_workbook(location: Location, expect: Sequence[str]) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(location.read_bytes()))
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names
        ]
    except CalamineError as error:
        raise ValueError(error) from None
    found = [(*_find_header(rows[:_HEADER_SEARCH_ROWS], expect), rows) for rows in sheets if rows]
    if not found:
        raise ValueError("it is empty")
    _, header, rows = max(found, key=lambda sheet: (sheet[0][0], sheet[0][1] > 1))
    return pd.DataFrame(
        rows[header + 1 :], columns=[str(cell).strip() for cell in rows[header]], dtype=object
    )


def _read_delimited(location: Location, expect: Sequence[str], encoding: str) -> pd.DataFrame:
    with io.TextIOWrapper(location.filesystem.open_input_stream(location.path), encoding, newline="") as text:
        lines = [text.readline(MOST_LINE_BYTES).removeprefix("\ufeff") for _ in range(_HEADER_SEARCH_ROWS)]
    if max(map(len, lines)) >= MOST_LINE_BYTES - 1:
        raise ValueError(_LONG_LINE)
    readings = {
        mark: [next(csv.reader([line[:100_000]], delimiter=mark)) for line in lines] for mark in ",;\t|"
    }
    fits = {mark: _find_header(rows, expect) for mark, rows in readings.items()}
    others_fit = any(columns > 1 for mark, ((_, columns), _) in fits.items() if mark != ",")
    if others_fit and any(re.search(r"\d[;\t|]|[;\t|]-?\d", cell) for cell in readings[","][fits[","][1]]):
        del fits[","]  # those are decimal commas, which cut a row of numbers into as many pieces
    separator = max(fits, key=lambda mark: fits[mark][0])
    (named, _), header = fits[separator]
    if named < 0:
        raise ValueError("it is empty")
    names = [cell.strip() for cell in next(csv.reader([lines[header]], delimiter=separator))]
    if len(names) > MOST_COLUMNS:
        raise ValueError(f"it has {len(names):,} columns, and the most is {MOST_COLUMNS:,}")
    positions = [str(position) for position in range(len(names))]
    table = pyarrow.csv.read_csv(
        location.filesystem.open_input_stream(location.path),
        pyarrow.csv.ReadOptions(
            skip_rows=header + 1, column_names=positions, block_size=MOST_LINE_BYTES, encoding=encoding
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{separator}") else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.large_string())),
    )
    return table.to_pandas().set_axis(names, axis=1)
