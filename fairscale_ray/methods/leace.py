"""Least-squares concept erasure (Belrose et al., 2023)."""

import numpy as np

from fairscale_ray.methods.base import GroupMethod, method
from fairscale_ray.methods.last_layer import LastLayer


@method("leace")
class Leace(GroupMethod):
    """Fit the last layer again on features from which no linear probe can read the group.

    Erasure followed by a linear head is a linear head whose weights are orthogonal to the covariance of
    features and group, so that head is fitted directly.
    """

    after_training = True

    def repair(self, layer: LastLayer) -> None:
        features, covariances = layer.features(layer.train), []
        for attribute in self.attributes:
            members = layer.train.membership(attribute)
            stated = members.any(1, keepdims=True)
            centred = (members - members.sum(0) / max(stated.sum(), 1)) * stated
            covariances.append(features.T @ centred[:, 1:])  # the first column follows from the others
        layer.head = layer.fit(layer.train, layer.validation, without=np.hstack(covariances))
