"""Fixed loss weights (Kwasniewska and Szankin)."""

import numpy as np

from fairscale_ray.cohort.weights import class_weights, reweighing
from fairscale_ray.methods.base import GroupMethod, Method, method
from fairscale_ray.rows import Rows


@method("reweigh")
class Reweigh(GroupMethod):
    """FT weights (Kamiran and Calders), which make each label independent of the group."""

    def weights(self, rows: Rows) -> np.ndarray:
        cells = rows.cells(self.attributes)
        return np.column_stack([reweighing(cells, label) for label in rows.labels.T])


@method("class-weight")
class ClassWeight(Method):
    """GS weights, which raise a rare class and ignore groups."""

    def weights(self, rows: Rows) -> np.ndarray:
        return np.column_stack([class_weights(label) for label in rows.labels.T])
