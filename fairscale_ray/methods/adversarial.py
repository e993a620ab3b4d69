"""An adversary for equalised odds (Zhang et al., after Wadsworth et al.)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import Batch, GroupMethod, method


@method("adversarial")
class Adversarial(GroupMethod):
    """Per label, a small network guesses the group from the logit and the truth; the classifier foils it."""

    weight: NonNegativeFloat = 1.0
    hidden: PositiveInt = 16
    learning_rate: PositiveFloat = 0.03

    def setup(self, rows: Rows) -> None:
        labels = len(rows.label_names)  # a grouped convolution is one separate linear layer per label
        self.adversaries = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(2 * labels, self.hidden * labels, 1, groups=labels),
                nn.ReLU(),
                nn.Conv1d(self.hidden * labels, len(rows.group_names[attribute]) * labels, 1, groups=labels),
            )
            for attribute in self.attributes
        )

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor | float:
        reversed_logits = logits.detach() - self.weight * (logits - logits.detach())
        evidence = torch.stack([reversed_logits, 2 * batch.labels - 1], 2).flatten(1)[..., None]
        total: Tensor | float = 0.0
        for attribute, adversary in zip(self.attributes, self.adversaries, strict=True):
            guesses = adversary(evidence).reshape(*logits.shape, -1).log_softmax(2)
            truth = batch.cells(attribute).sum(3)
            total = total - (guesses * truth).sum() / truth.sum().clamp(min=1)
        return total
