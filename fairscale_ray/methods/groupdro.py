"""Group distributionally robust optimisation (Sagawa et al., 2020)."""

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import Batch, GroupMethod, averaging, method


@method("groupdro")
class GroupDro(GroupMethod):
    """Shift the loss towards the group × class cells that are doing worst."""

    step: PositiveFloat = 0.01

    def setup(self, rows: Rows) -> None:
        groups = sum(len(rows.group_names[attribute]) for attribute in self.attributes)
        self.log_shares = torch.nn.Buffer(torch.zeros(len(rows.label_names), 2 * groups))

    def exposure(self, rows: Rows) -> np.ndarray:
        """It starts with an equal share of the loss for every cell."""
        counts = rows.counts()
        shares = np.zeros_like(counts)
        for attribute in self.attributes:
            for members in rows.membership(attribute).T > 0:
                for value in (0, 1):
                    cell = members[:, None] & (rows.labels == value)
                    shares += cell / np.maximum((counts * cell).sum(0), 1e-12)
        placed = shares > 0
        scale = (counts * placed).sum(0) / np.maximum((counts * shares).sum(0), 1e-12)
        return np.where(placed, shares * scale, 1)

    def emphasis(self, losses: Tensor, batch: Batch) -> Tensor:
        cells = torch.cat([batch.cells(attribute).flatten(2) for attribute in self.attributes], 2)
        means = averaging(cells)
        self.log_shares.add_(self.step * (means * losses[..., None]).sum(0))
        emphasis = (means * self.log_shares.softmax(1)).sum(2)
        # Rows in no cell keep weight 1, and the others average 1.
        placed = (cells.sum(2) > 0).float()
        return emphasis * placed.sum(0) / emphasis.sum(0).clamp(min=1e-12) + (1 - placed)
