"""Fixed loss weights (Kwasniewska and Szankin)."""

import numpy as np

from fairscale_ray.cohort.weights import class_weights, reweighing
from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import GroupMethod, Method, method


@method("reweigh")
class Reweigh(GroupMethod):
    """FT weights (Kamiran and Calders), which make each label independent of the group."""

    correction_order = 1

    def weights(self, rows: Rows) -> np.ndarray:
        cells = rows.cells(self.attributes)
        columns = zip(rows.labels.T, rows.counts(self.attributes).T, strict=True)
        return np.column_stack([reweighing(cells, label, counts) for label, counts in columns])


@method("class-weight")
class ClassWeight(Method):
    """GS weights, which raise a rare class and ignore groups."""

    correction_order = 3

    def weights(self, rows: Rows) -> np.ndarray:
        return np.column_stack(list(map(class_weights, rows.labels.T, rows.counts().T)))
