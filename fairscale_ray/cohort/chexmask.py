"""CheXmask's tables run to many GB. Each is streamed once into small records that workers can seek to."""

import csv
import io

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import is_sealed, seal
from fairscale_ray.imaging.masks import TRIMMED, pack_runs

_VERSION = 1
_BLOCK_BYTES = 1 << 22
_COLUMNS = ["Dice RCA (Mean)", "Height", "Width", "Left Lung", "Right Lung", "Heart"]


def index_chexmask(source: Location, cache: Location) -> pd.DataFrame:
    """Per row its `id`, its `rca`, a `mask` reference (NaN if it is empty) and a `stamp`."""
    if not source.exists() or source.is_dir():
        raise InputError(
            f"There is no CheXmask table at {source}. Check data.masks.chexmask; the tables are at "
            "https://physionet.org/content/chexmask-cxr-segmentation-data/."
        )
    stamp = fingerprint(_VERSION, source.name, source.info().size, source.info().mtime_ns)
    folder = cache / f"chexmask-{stamp}"
    try:
        id_column = _id_column(source)
        if not is_sealed(folder):
            (folder / "index.parquet").write_bytes(_pack(source, id_column, folder).to_parquet())
            seal(folder)
    except (pa.ArrowException, ValueError, OSError) as error:
        raise InputError(f"Cannot read {source.name} as a CheXmask table: {str(error)[:200]}") from None
    index = pd.read_parquet(io.BytesIO((folder / "index.parquet").read_bytes()))
    framing = TRIMMED if id_column == "dicom_id" else ""  # only MIMIC's images were trimmed
    return index.assign(mask=f"{folder}/" + index["mask"].astype("str") + framing, stamp=stamp)


def _id_column(source: Location) -> str:
    with io.TextIOWrapper(source.filesystem.open_input_stream(source.path), "utf-8-sig") as text:
        header = next(csv.reader(text), None) or [""]
    return next((name for name in ("Image Index", "Path", "dicom_id") if name in header), header[0])


def _pack(source: Location, id_column: str, folder: Location) -> pd.DataFrame:
    columns = [id_column, *_COLUMNS]
    batches = pyarrow.csv.open_csv(
        source.filesystem.open_input_stream(source.path),
        pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.string())),
    )
    index = []
    for number, batch in enumerate(batches):
        part, name = bytearray(), f"{number:05d}.runs"
        for image, rca, height, width, *organs in zip(*batch.to_pydict().values(), strict=True):
            reference = None
            if runs := " ".join(organs).strip():
                record, place = pack_runs(str(int(float(height))), str(int(float(width))), runs, len(part))
                part += record
                reference = name + place
            index.append((image, float(rca or "nan"), reference))
        (folder / name).write_bytes(bytes(part))
    return pd.DataFrame(index, columns=["id", "rca", "mask"]).astype({"id": "str"})
