"""From a trained network to an arm's model and scores, by way of cached features alone."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairscale_ray.common.scores import Scores
from fairscale_ray.feed.features import PLAIN, View
from fairscale_ray.inference.scoring import routed_scores
from fairscale_ray.methods.base import Method
from fairscale_ray.methods.last_layer import Finding
from fairscale_ray.models.card import CARD, WEIGHTS
from fairscale_ray.models.model import Model, layers_over_features, read_card, unpack_weights
from fairscale_ray.models.network import Network
from fairscale_ray.repairs.group_thresholds import equal_tpr, fit_thresholds
from fairscale_ray.repairs.recalibration import calibrated, fit_calibration
from fairscale_ray.training.cached import Memory, TrialFeatures
from fairscale_ray.training.probe import fit_probe
from fairscale_ray.training.repairing import CachedLayer
from fairscale_ray.training.trial import Evaluation, Images, Trial


@dataclass
class Evaluator:
    """For the arms of one trial. Its models lack the part of the network whose output is cached."""

    trial: Trial
    memory: Memory
    own_memory: Memory = field(default_factory=Memory)

    def __post_init__(self) -> None:
        card = read_card(self.trial.folder)
        self.trained = Model(card, layers_over_features(card, unpack_weights(self.trial.folder / WEIGHTS)))

    def run(self, evaluation: Evaluation) -> None:
        """Make the arm's model unless it is there, and score the targets that are missing."""
        if not (missing := evaluation.missing()):
            return
        model = self._load_model(evaluation) if evaluation.has_model() else self._make_model(evaluation)
        validation, card, probes = self.trial.validation, model.card, {}
        if evaluation.probes:
            features = self._probed(validation, evaluation.views)
            probes = {
                name: fit_probe(features, validation.rows.membership(name)) for name in evaluation.probes
            }
        for target in missing:
            images = evaluation.targets[target]
            scores = self._score(model, images, evaluation.views_of(images))
            thresholds = card.thresholds_for(images.rows.cell_names(card.threshold_by))
            features = self._probed(images, evaluation.views) if probes else np.empty(0)
            guesses = {name: probe(features) for name, probe in probes.items()}
            evaluation.write(target, Scores(scores, thresholds, guesses))

    def _load_model(self, evaluation: Evaluation) -> Model:
        card = read_card(evaluation.folder)
        if not evaluation.refits:
            return Model(card, self.trained.networks)
        state = nn.ModuleList(self.trained.networks).state_dict() | unpack_weights(evaluation.weights_file)
        return Model(card, layers_over_features(card, state))

    def _make_model(self, evaluation: Evaluation) -> Model:
        """Refit, calibrate, then set thresholds, each on what the one before gives."""
        methods, validation = [spec.build() for spec in evaluation.methods], self.trial.validation
        views = None if evaluation.views == [PLAIN] else [list(view.same or ()) for view in evaluation.views]
        networks, findings = self._refitted(evaluation, methods)
        provenance = {"settings": evaluation.settings(), "findings": [each._asdict() for each in findings]}
        model = Model(self.trained.card, networks)
        _update(model, views=views, provenance=model.card.provenance | provenance)
        if calibrator := next((method for method in methods if method.calibrates), None):
            attributes, scores = (
                getattr(calibrator, "attributes", ()),
                self._score(model, validation, evaluation.views),
            )
            _update(
                model,
                calibration_by=attributes,
                calibration=fit_calibration(validation.rows, scores, attributes),
            )
        splitter = next((method for method in reversed(methods) if method.overrides("group_rule")), None)
        scores = self._score(model, validation, evaluation.views)
        rules, by = [evaluation.threshold] * scores.shape[1], getattr(splitter, "attributes", ())
        thresholds = fit_thresholds(
            validation.rows, scores, rules, by, splitter.group_rule if splitter else equal_tpr
        )
        _update(model, threshold_by=by, thresholds=thresholds)

        evaluation.folder.remove()  # scores that are left there came from another model
        if evaluation.refits:
            evaluation.weights_file.write_bytes(model.weights())
        (evaluation.folder / CARD).write_json(model.card.model_dump())
        return model

    def _refitted(
        self, evaluation: Evaluation, methods: Sequence[Method]
    ) -> tuple[list[Network], list[Finding]]:
        if not evaluation.refits:
            return self.trained.networks, []
        card, train, networks, findings = self.trained.card, self.trial.train.rows, [], []
        members = train.by_cell(card.route_by)
        for route, trained in enumerate(self.trained.networks):
            layer = CachedLayer(
                head=deepcopy(trained.head),
                train=train.take(members[card.routes[route]]),
                validation=self.trial.validation.rows,
                threshold=evaluation.threshold,
                cached=TrialFeatures(self.trial, self.memory, route),
                trained=trained,
                views=evaluation.views,
                ridge=card.provenance.get("ridge", [None])[0],
                own_memory=self.own_memory,
            )
            for method in methods:
                method.refit(layer.head, layer.copy_of_features, layer.train)
            for method in sorted(methods, key=lambda method: method.correction_order):
                method.repair(layer)
            networks.append(network := layer.network().eval())
            network.hidden = trained.hidden
            findings += layer.findings
        return networks, findings

    @torch.no_grad()
    def _score(self, model: Model, images: Images, views: Sequence[View]) -> np.ndarray:
        card = model.card

        def logits(route: int, rows: np.ndarray) -> Tensor:
            own = images if len(rows) == len(images.rows) else images.take(rows)
            by_view = (self._read(own, view, route) for view in views)
            return torch.stack([model.networks[route](features).logits for features in by_view], 1)

        scores = routed_scores(card, card.routes_for(images.rows.cell_names(card.route_by)), logits)
        return calibrated(scores, images.rows.cell_names(card.calibration_by), card.calibration)

    @torch.no_grad()
    def _probed(self, images: Images, views: Sequence[View]) -> np.ndarray:
        """What the head sees, averaged over the views."""
        by_view = (self.trained.networks[0](self._read(images, view, 0)).features.numpy() for view in views)
        return reduce(np.add, by_view) / len(views)

    def _read(self, images: Images, view: View, route: int) -> Tensor:
        return torch.from_numpy(TrialFeatures(self.trial, self.memory, route).read(images, view))


def _update(model: Model, **fields: Any) -> None:
    model.card = model.card.model_copy(update=fields)
