"""Penalties on how a group's ln p differs from everyone's, within each class (Zhang et al.)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import logsigmoid

from fairscale_ray.methods.base import Batch, GroupMethod, method

BANDWIDTHS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


@method("mmd")
class MaximumMeanDiscrepancy(GroupMethod):
    """Match the distributions, by squared maximum mean discrepancy."""

    weight: NonNegativeFloat = 0.5

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        log_p = logsigmoid(logits).T
        distances = (log_p[:, :, None] - log_p[:, None, :]) ** 2
        kernel = torch.stack([torch.exp(-gamma * distances) for gamma in BANDWIDTHS]).mean(0)
        contrasts = torch.cat([batch.contrasts(name).flatten(2) for name in self.attributes], 2)
        contrasts = contrasts.transpose(0, 1)
        return self.weight * (contrasts * (kernel @ contrasts)).sum() / logits.shape[1]


@method("mean-match")
class MeanMatch(GroupMethod):
    """Match the means."""

    weight: NonNegativeFloat = 1.0

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        contrasts = torch.cat([batch.contrasts(name).flatten(2) for name in self.attributes], 2)
        differences = (contrasts * logsigmoid(logits)[..., None]).sum(0)
        return self.weight * (differences**2).sum() / logits.shape[1]
