"""The columns that groups are standardised by, as strata and measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.common.groups import assign_groups, group_codes, measurements

BANDS = 5  # of equal size, for a measurement given no bands of its own


@dataclass(frozen=True)
class CaseMix:
    stratum: np.ndarray
    """Numbers each row's combination of categories and bands. A missing value is a category of its own."""
    measures: np.ndarray
    """[measurement, row], such as age in years; 0 where missing."""

    @classmethod
    def of(cls, columns: Sequence[pd.Series]) -> "CaseMix":
        """From columns as `case_mix_values` gives them."""
        codes, measures = [], []
        for column in columns:
            if pd.api.types.is_float_dtype(column):
                edges = column.quantile(np.arange(1, BANDS) / BANDS, interpolation="lower")
                codes.append(np.where(column.isna(), -1, np.searchsorted(edges, column)))
                measures.append(column.fillna(0))
            else:
                codes.append(group_codes(column)[1])
        stratum = pd.MultiIndex.from_arrays(codes).factorize()[0]
        return cls(stratum, np.reshape(measures, (-1, len(stratum))))


def case_mix_name(spec: str) -> str:
    """Its column in a cohort, apart from an attribute made of the same column with other bands."""
    return f"{spec} (to adjust for)"


def case_mix_values(table: pd.DataFrame, spec: str) -> pd.Series:
    """Floats for a measurement, and otherwise the names of categories or bands."""
    if case_mix_name(spec) in table:
        return table[case_mix_name(spec)]
    numbers = measurements(table, spec)
    return assign_groups(table, spec) if numbers is None else numbers
