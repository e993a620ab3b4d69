"""No command replaces or deletes a file that it did not write.

Beside each output, `.fairscale-ray/<name>.json` records its writer and a hash of what was written. A record
per file lets several commands write to one folder at once.
"""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Literal

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import whole_json

# `inspect` and `run` share a study's tables.
Writer = Literal["audit", "explain", "export", "plan", "predict", "repair", "study"]
FORMAT_VERSION = 1
RECORDS = ".fairscale-ray"
FINDINGS = (
    "report.html",
    *(f"{name}.{kind}" for name in ("metrics", "gaps", "comparisons") for kind in ("csv", "tex")),
)
FIGURES, METHODS_TABLE = "figures", "methods.tex"
INSPECTION_TABLES = (
    "cohort.csv",
    "flow.csv",
    "prevalence.csv",
    "age_by_label.csv",
    "label_bias.csv",
    "dependence.csv",
    "small_groups.csv",
)
# What a study changes in place. Each is the study's as a whole, with everything below it.
WORKING = ("work", "models", "predictions", "mlflow.db", "mlflow-artifacts", "ray.log")
# 0.1.0 kept no records, and a copy may lack them. Such files are known by name and by how they begin.
_UNRECORDED = {
    r"(report|inspect|explain)\.html": r"<!doctype html>.*· fairscale-ray ",
    r"(metrics|gaps|comparisons)\.csv": r"method,(seed|reference),split,label,attribute,",
    r"(metrics|gaps|comparisons|methods)\.tex": r"% Needs \\usepackage\{booktabs,longtable\}",
    r".+\.svg": r"<\?xml.*<dc:title>fairscale-ray</dc:title>",
    r".+\.pdf": r"%PDF.*/Creator \(fairscale-ray\)",
    r"(selection|searches)\.csv": r"(name|method,candidate),[^\n]*picked",
    r"(probes|attribute_networks)\.csv": r"method,split,attribute,group,estimate,",
    r"tradeoff\.csv": r"method,setting,value,split,measure,",
    r"repairs\.csv": r"method,seed,[^\n]*ranking_differs",
    r"(cohort|flow)\.csv": r"(fold,split|reason),attribute,group,images,patients\n",
    r"prevalence\.csv": r"split,label,attribute,group,images,positives,",
    r"age_by_label\.csv": r"label,value,images,patients,mean,p10,",
    r"(label_bias|dependence|small_groups)\.csv": r"label,attribute,(chi_square|group,(reference|positive_patients)),",
    r"record\.zip": r"PK.*fairscale-ray\.json",
    r"saliency\.csv": r"model,group,map,patients,",
    r"unreadable\.csv": r"image,[^\n]*problem",
    r"run\.json": r'\{\s*"format_version": \d+,\s*"versions": \{\s*"fairscale-ray"',
    r"study\.resolved\.yaml": r"format_version: 1\nname: ",
    r"(images|cases)\.csv": r"file,image\n|path,group,[^\n]*picture\n",
    r"(case-)?\d+\.png": r".PNG.*Matplotlib",
}


@dataclass(frozen=True)
class Output(Location):
    """A location whose files, and those below it, are replaced or removed only if `writer` wrote them."""

    writer: Writer

    @classmethod
    def folder(cls, where: "str | os.PathLike[str] | Location", writer: Writer) -> "Output":
        if (location := Location.of(where)).info().is_file:
            raise InputError(f"{location} is a file. --out takes a folder.")
        return cls(location.uri, writer)

    @classmethod
    def file(cls, where: "str | os.PathLike[str] | Location", writer: Writer) -> "Output":
        file = cls(Location.of(where).uri, writer)
        if file.is_dir():
            raise InputError(f"{file} is a folder. --out takes a file.")
        _refuse_others([file])
        return file

    def __truediv__(self, name: str) -> Location:
        below = super().__truediv__(name)
        return below if name.split("/")[0] in WORKING else Output(below.uri, self.writer)

    def reserve(self, *names: str) -> None:
        """Refuse now, before any work, what would be refused on writing."""
        _refuse_others([Output(f"{self.uri}/{name}", self.writer) for name in names])

    def claim(self, *names: str) -> None:
        """Take these of `WORKING` for the study."""
        self.reserve(*names)
        for name in names:
            Output(f"{self.uri}/{name}", self.writer)._note([])

    def write_bytes(self, data: bytes | memoryview) -> None:
        _refuse_others([self])
        # Noted first, and with the old hash, so that the file is known whenever the writer dies.
        self._note([_digest(data), *([_digest(self.read_bytes())] if self.exists() else [])])
        super().write_bytes(data)

    def remove(self) -> None:
        """Delete this file, or the files in this folder, leaving any that are someone else's."""
        if self.is_dir():
            for name in self.listing().keys() - {RECORDS}:
                Output(f"{self.uri}/{name}", self.writer).remove()
        elif self.exists() and self.info().size and self._is_free():
            super().remove()
            self._record.remove()

    @property
    def _record(self) -> Location:
        return self.parent / RECORDS / f"{self.name}.json"

    def _note(self, hashes: list[str]) -> None:
        self._record.write_json({"format_version": FORMAT_VERSION, "writer": self.writer, "sha256": hashes})

    def _is_free(self) -> bool:
        """Whether writing here would lose nothing of anyone else's."""
        if not self.exists() or (not self.listing() if self.is_dir() else self.info().size == 0):
            return True
        record = whole_json(self._record)
        if self.name in WORKING and self.writer == "study":
            return record is not None or _holds_study(self.parent, begun=self.name == "work")
        if self.is_dir():
            return False
        if record is not None:
            return record["writer"] == self.writer and _digest(self.read_bytes()) in record["sha256"]
        return _is_unrecorded_output(self) and self.writer == self._unrecorded_writer()

    def _unrecorded_writer(self) -> Writer:
        """Of the names that two commands use, the study's if one was run here."""
        folder = Location(self.uri.rpartition("/patient-images/")[0] or self.parent.uri)
        if self.parent.name == FIGURES:
            return "study" if _holds_study(self.parent.parent, begun=False) else "audit"
        if self.name == "explain.html":
            return "explain"
        if "saliency" in (self.name.removesuffix(".csv"), self.parent.name):
            return "explain" if (folder / "explain.html").exists() else "study"
        is_shared = self.name in (*FINDINGS, METHODS_TABLE)
        return "audit" if is_shared and not _holds_study(folder, begun=False) else "study"


def _holds_study(folder: Location, begun: bool) -> bool:
    """Whether a study was run here or, if `begun` is enough, inspected."""
    signs = {"run.json", *(["inspect.html"] if begun else [])}
    working = (folder / "work").listing() if (folder / "work").is_dir() else {}
    inside = {"lock", "shards", *(["cohorts"] if begun else [])}
    return bool(inside & working.keys()) or any(_is_unrecorded_output(folder / name) for name in signs)


def _is_unrecorded_output(file: Location) -> bool:
    opening = next((text for name, text in _UNRECORDED.items() if re.fullmatch(name, file.name)), None)
    if opening is None or not file.info().is_file:
        return False
    with file.open() as stream:
        start = stream.read(1 << (24 if file.name.endswith(".pdf") else 14))  # a PDF names its maker last
        return bool(re.match(opening, start.decode(errors="replace"), re.DOTALL))


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _refuse_others(files: list[Output]) -> None:
    if files := [file for file in files if not file._is_free()]:
        raise InputError(
            f"{files[0].parent} already holds {some(file.name for file in files)}, which this command did not write "
            "or which changed since. Nothing was replaced. Choose another --out, or move that away."
        )
