"""From a trained network to an arm's model and scores: refit, thresholds from validation, then every target."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.common.rows import EVERYONE, Rows
from fairscale_ray.common.scores import Scores
from fairscale_ray.common.small_cells import enough
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.methods.base import Method
from fairscale_ray.models.card import CARD
from fairscale_ray.models.model import Model
from fairscale_ray.models.network import Network
from fairscale_ray.training.passes import over_slots
from fairscale_ray.training.probe import fit_probe
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.trial import Evaluation, Images
from fairscale_ray.training.validation import scarcer_class
from fairscale_warp import KINDS, Distortions

Serve = Callable[[Shards], Shards]
"""Says where shards come from."""
Scored = tuple[np.ndarray, np.ndarray]  # scores, and features, of width 0 unless they are probed


@dataclass(frozen=True)
class Evaluator:
    evaluation: Evaluation
    scorer: Scorer
    group: ProcessGroup
    serve: Serve

    def run(self, trained: Model) -> None:
        """Make the arm's model unless it is there, and score the targets that are missing."""
        evaluation, validation = self.evaluation, self.evaluation.trial.validation
        missing, has_model = self.group.broadcast((evaluation.missing(), evaluation.has_model()))
        scored: dict[str, Scored] = {}
        if has_model:
            model = Model.load(evaluation.folder, self.group.device, evaluation.weights_file)
        else:
            model, scored["validation"] = self._make_model(trained)
        probes = {}
        if evaluation.probes:
            _, features = scored["validation"] = scored.get("validation") or self._score(model, validation)
            probes = {
                name: fit_probe(features, validation.rows.membership(name)) for name in evaluation.probes
            }
        for target in missing:
            images = evaluation.targets[target]
            scores, features = scored.get(target) or self._score(model, images)
            if self.group.is_leader:
                thresholds = model.card.thresholds_for(images.rows.cell_names(model.card.threshold_by))
                guesses = {name: probe(features) for name, probe in probes.items()}
                evaluation.write(target, Scores(scores, thresholds, guesses))

    def _make_model(self, trained: Model) -> tuple[Model, Scored]:
        evaluation, trial = self.evaluation, self.evaluation.trial
        methods = [spec.build() for spec in evaluation.methods]
        offered = (method.views(trial.preprocessing.shape) for method in methods)
        views = next((each.tolist() for each in offered if each is not None), None)
        model = Model(trained.card.model_copy(update={"views": views}), trained.networks)
        if refitters := [method for method in methods if method.overrides("refit")]:
            model = self._refitted(model, refitters)
        scores, features = self._score(model, trial.validation)
        splitter = next((method for method in reversed(methods) if method.overrides("group_rule")), None)
        if self.group.is_leader:
            evaluation.folder.remove()  # scores that are left there came from another model
        fitted = {
            "threshold_by": getattr(splitter, "attributes", ()),
            "thresholds": _thresholds(trial.validation.rows, scores, evaluation.threshold, splitter),
            "provenance": model.card.provenance | {"settings": evaluation.settings()},
        }
        model = Model(model.card.model_copy(update=fitted), model.networks)
        if self.group.is_leader:
            if refitters:
                evaluation.weights_file.write_bytes(model.weights())
            (evaluation.folder / CARD).write_json(model.card.model_dump())
        return model, (scores, features)

    def _refitted(self, model: Model, methods: Sequence[Method]) -> Model:
        model, train = deepcopy(model), self.evaluation.trial.train.rows
        members = train.by_cell(model.card.route_by)
        for route, network in zip(model.card.routes, model.networks, strict=True):
            for method in methods:
                method.refit(network.head, partial(self._features, network), train.take(members[route]))
        return model

    def _features(self, network: Network, rows: Rows) -> np.ndarray:
        def compute(pixels: np.ndarray, _: np.ndarray) -> list[Tensor]:
            return [self.scorer.outputs(network, pixels).features]

        shards = self.serve(self.evaluation.trial.train.shards)
        return over_slots(self.group, shards, rows.slots, compute)[0].numpy()

    def _score(self, model: Model, images: Images) -> Scored:
        rows, shards = images.rows, self.serve(images.shards)
        routes = model.card.routes_for(rows.cell_names(model.card.route_by))

        def compute(pixels: np.ndarray, positions: np.ndarray) -> list[Tensor]:
            views = None
            if images.distorted:
                views = Distortions(KINDS).draw(rows.keys[positions], shards.shape, 0, 0)[None]
            scores, features = self.scorer.scores(model, pixels, routes[positions], views)
            return [scores] if features is None or not self.evaluation.probes else [scores, features]

        scores, *features = over_slots(self.group, shards, rows.slots, compute)
        return scores.numpy(), features[0].numpy() if features else np.empty((len(rows), 0))


def _thresholds(
    rows: Rows, scores: np.ndarray, rule: ThresholdRule, splitter: Method | None
) -> dict[str, list[float | None]]:
    def fit(which: np.ndarray | slice, rules: Sequence[ThresholdRule]) -> list[float]:
        return list(map(fit_threshold, rows.labels[which].T, scores[which].T, rules))

    fitted = {EVERYONE: fit(slice(None), [rule] * scores.shape[1])}
    if splitter:
        positive = rows.labels == 1
        rates = (positive & (scores >= fitted[EVERYONE])).sum(0) / np.maximum(positive.sum(0), 1)
        rules = [splitter.group_rule(rule, float(rate)) for rate in rates]
        attributes = getattr(splitter, "attributes", ())
        for group, members in rows.by_cell(attributes).items() if attributes else ():
            # A threshold from a few patients is noise, and is one patient's score. They get everyone's.
            large = enough(scarcer_class(rows.take(members)))
            fitted[group] = np.where(large, fit(members, rules), np.nan).tolist()
    return {
        group: [None if np.isnan(value) else value for value in values] for group, values in fitted.items()
    }
