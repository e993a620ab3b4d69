"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="The text encoding of the tables, such as cp1252.")
]


class Stopping(StrEnum):
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
