"""How a study turns a table's words into its groups, in a form that a model can carry to new tables."""

from collections.abc import Mapping, Sequence
from typing import Self

import pandas as pd

from fairscale_ray.cohort.readers import adni, demographics, papila
from fairscale_ray.cohort.settings import DataSettings, Hispanic
from fairscale_ray.common.groups import Words, recode
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.tables import as_text, find_column

_CHEXPERT = {
    "sex": demographics.SEX,
    "race": demographics.CHEXPERT_RACE,
    "ethnicity": demographics.CHEXPERT_ETHNICITY,
}
# The columns that each reader recodes itself, and the tables that it uses.
BUILT_IN: dict[str, Mapping[str, Words]] = {
    "nih": {"sex": demographics.SEX},
    "mimic": {"sex": demographics.SEX, "race": demographics.MIMIC_RACE},
    "chexpert": _CHEXPERT,
    "chexpert-plus": _CHEXPERT,
    "adni": {"sex": demographics.SEX, "race": demographics.ADNI_RACE, "diagnosis": adni.DIAGNOSES},
    "papila": {"sex": papila.SEXES},
}


class Recoding(Settings):
    columns: dict[str, str] = {}  # the study's name for a column, then the table's
    words: dict[str, dict[str, str | None]] = {}  # per column, by the study's name
    hispanic: Hispanic = "ignore"

    @classmethod
    def of(cls, data: DataSettings, names: Sequence[str]) -> Self:
        """What the study does to these columns."""
        built_in, listed = BUILT_IN.get(data.format, {}), pd.DataFrame(columns=list(data.recode))
        joins_ethnicity = "race" in names and "ethnicity" in built_in
        words: dict[str, dict[str, str | None]] = {}
        for name in [*names, "ethnicity"] if joins_ethnicity else names:
            source = data.columns.get(name, name).lower()
            words[name] = {**built_in[source], **data.recode.get(source, {})} if source in built_in else {}
            if own := find_column(listed, name):
                words[name] |= data.recode[own]
        columns = {name: data.columns[name] for name in names if name in data.columns}
        return cls(columns=columns, words=words, hispanic=data.hispanic if joins_ethnicity else "ignore")

    def apply(self, table: pd.DataFrame) -> pd.DataFrame:
        """A column may have the table's name or the study's."""
        stated, recoded = {}, table.copy()
        for name, words in self.words.items():
            if found := find_column(table, self.columns.get(name, name), name):
                stated[name] = as_text(table[found])
                recoded[name] = recode(stated[name], words)
        if self.hispanic != "ignore" and {"race", "ethnicity"} <= stated.keys():
            recoded["race"] = demographics.with_ethnicity(
                recoded["race"], recoded["ethnicity"], stated["race"], self.hispanic
            )
        return recoded
