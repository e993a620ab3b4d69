"""Domain-independent heads (Wang et al., 2020), in the last layer."""

import numpy as np
import torch

from fairscale_ray.auditing.validation import scarcer_class
from fairscale_ray.common.small_cells import enough
from fairscale_ray.methods.base import GroupMethod, method
from fairscale_ray.methods.last_layer import LastLayer


@method("domain-independent")
class DomainIndependent(GroupMethod):
    """Fit a head within each group, where the group predicts nothing, and give everyone their mean logit."""

    after_training = True

    def repair(self, layer: LastLayer) -> None:
        validation_groups, heads, usable = layer.validation.cell_names(self.attributes), [], []
        for group, members in layer.train.by_cell(self.attributes).items():
            train, own = layer.train.take(members), layer.validation.take(validation_groups == group)
            heads.append(layer.fit(train, own if enough(own.count_patients()) else layer.validation))
            usable.append(enough(scarcer_class(train)))
        for label in np.flatnonzero(np.any(usable, 0)):
            kept = [head for head, labels in zip(heads, usable, strict=True) if labels[label]]
            layer.head.weight.data[label] = torch.stack([head.weight.data[label] for head in kept]).mean(0)
            layer.head.bias.data[label] = torch.stack([head.bias.data[label] for head in kept]).mean()
