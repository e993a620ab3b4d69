"""Deep feature reweighting (Kirichenko et al., 2023)."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from fairscale_ray.cohort.weights import reweighing
from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import GroupMethod, method


@method("dfr")
class LastLayerRefit(GroupMethod):
    """Refit the last layer on training rows weighted so that group and label are independent."""

    after_training = True
    regularisation: PositiveFloat = 0.01
    most_rows: PositiveInt = 50_000

    def refit(self, head: torch.nn.Linear, features: Callable[[Rows], np.ndarray], rows: Rows) -> None:
        from sklearn.linear_model import LogisticRegression

        rows = rows.take(np.sort(np.argsort(rows.keys)[: self.most_rows]))
        values, cells = features(rows), rows.cells(self.attributes)
        centre, spread = values.mean(0), values.std(0) + 1e-3 * values.std() + 1e-12
        standard = (values - centre) / spread
        for index, label in enumerate(rows.labels.T):
            known = ~np.isnan(label)
            if len(np.unique(label[known])) < 2:
                continue
            regression = LogisticRegression(C=1 / (self.regularisation * known.sum()), max_iter=500)
            regression.fit(standard[known], label[known], reweighing(cells, label)[known])
            slopes = regression.coef_[0] / spread
            head.weight.data[index] = torch.from_numpy(slopes)
            head.bias.data[index] = float(regression.intercept_[0] - slopes @ centre)
