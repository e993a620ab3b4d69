"""Just train twice (Liu et al., 2021)."""

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import FirstStage, Method, method


@method("jtt")
class JustTrainTwice(Method):
    """Train briefly, then train afresh with more weight on what that network got wrong. Uses no attribute."""

    weight: PositiveFloat = 3.0
    first_epochs: PositiveInt = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.factors: pd.DataFrame | None = None

    def second_stage(self, first: FirstStage) -> None:
        known = ~np.isnan(first.rows.labels)
        factors = np.where(known & ((first.logits >= 0) != (first.rows.labels == 1)), self.weight, 1.0)
        mean = np.where(known.any(0), (factors * known).sum(0), 1) / np.maximum(known.sum(0), 1)
        self.factors = pd.DataFrame(factors / mean, first.rows.keys)

    def weights(self, rows: Rows) -> np.ndarray | float:
        """Validation rows have no factor, and weigh 1."""
        return 1.0 if self.factors is None else self.factors.reindex(rows.keys, fill_value=1.0).to_numpy()
