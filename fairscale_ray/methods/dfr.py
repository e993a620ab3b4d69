"""Deep feature reweighting (Kirichenko et al., 2023)."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import GroupMethod, method
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.methods.ridge import Basis, Problem


@method("dfr")
class LastLayerRefit(GroupMethod):
    """Refit the last layer on training rows weighted so that group and label are independent."""

    after_training = True
    regularisation: PositiveFloat = 0.01
    most_rows: PositiveInt = 50_000

    def refit(self, head: torch.nn.Linear, features: Callable[[Rows], np.ndarray], rows: Rows) -> None:
        rows = rows.take(np.sort(np.argsort(rows.keys)[: self.most_rows]))
        values = torch.from_numpy(features(rows))
        basis = Basis.of(values, added_spread=1e-3 * float(values.std()))
        objective = Objective([Reweigh(self.attributes)], rows, task=rows.task).double()
        problem = Problem(basis, values[None], objective, torch.ones(len(rows), 1))
        ridge = self.regularisation * np.maximum((~np.isnan(rows.labels)).sum(0), 1)
        weight, bias = basis.weights(problem.solve(torch.from_numpy(ridge), problem.start())[0])
        varies = torch.from_numpy((rows.labels == 0).any(0) & (rows.labels == 1).any(0))
        head.weight.data[varies], head.bias.data[varies] = weight[varies], bias[varies]
