"""FairALM (Lokhande et al.), in the form of Zhang et al."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import Batch, GroupMethod, averaging, method


@method("fairalm")
class FairAlm(GroupMethod):
    """Lagrange multipliers push each group's soft TPR and FPR towards everyone's."""

    step: PositiveFloat = 0.02

    def setup(self, rows: Rows) -> None:
        groups = sum(len(rows.group_names[attribute]) for attribute in self.attributes)
        self.multipliers = torch.nn.Buffer(torch.zeros(len(rows.label_names), groups, 2))

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        soft_call = torch.log2(1 + 2 * logits.sigmoid())[..., None, None]
        cells = torch.cat([batch.cells(attribute) for attribute in self.attributes], 2)
        contrasts = torch.cat([batch.contrasts(attribute) for attribute in self.attributes], 2)
        has_both_classes = (cells.sum(0) > 0).all(2, keepdim=True)
        rate = (averaging(cells) * soft_call).sum(0) * has_both_classes
        excess = (contrasts * soft_call).sum(0) * has_both_classes
        overall = rate - excess
        penalty = ((self.multipliers + self.step) * rate - (self.multipliers - self.step) * overall).sum()
        self.multipliers.add_(self.step * excess.detach())
        return penalty / logits.shape[1]
