"""From a trained network to an arm's model and scores: refit, thresholds from validation, then every target."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np

from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.feed.shards import Shards
from fairscale_ray.kernels import KINDS, Distortions
from fairscale_ray.methods.base import Method
from fairscale_ray.rows import Rows
from fairscale_ray.small_cells import enough
from fairscale_ray.training.card import EVERYONE
from fairscale_ray.training.model import CARD, WEIGHTS, Model
from fairscale_ray.training.network import Network
from fairscale_ray.training.probe import fit_probe
from fairscale_ray.training.scoring import Scorer, activate, same_views
from fairscale_ray.training.trial import Finish, Images
from fairscale_ray.training.validation import scarcer_class


def finish_arm(finish: Finish, trained: Model, scorer: Scorer, serve: Callable[[Shards], Shards]) -> None:
    trial, team = finish.trial, scorer.team
    missing = team.leaders(finish.missing())
    methods = [part.build() for part in (*trial.parts, *finish.parts)]
    views = next((views for part in methods if (views := part.views(trial.view.shape)) is not None), None)
    card = trained.card.model_copy(update={"views": None if views is None else views.tolist()})
    model = Model(card, trained.networks)
    if refitters := [part for part in methods if part.overrides("refit")]:
        model = _refitted(model, refitters, trial.train.rows, scorer, serve(trial.train.shards))

    def score(images: Images) -> tuple[np.ndarray, np.ndarray]:
        return _score(model, images, scorer, serve(images.shards), keep_features=bool(finish.probes))

    validation = trial.validation.rows
    results = {"validation": score(trial.validation)}
    scores, features = results["validation"]
    probes = [fit_probe(features, validation.membership(attribute)) for attribute in finish.probes]
    splitter = next((part for part in reversed(methods) if part.overrides("group_rule")), None)
    settings = {
        "attributes": finish.attributes,
        "threshold_by": getattr(splitter, "attributes", ()),
        "thresholds": _thresholds(validation, scores, finish.threshold, splitter),
        "provenance": card.provenance | {"settings": finish.description()},
    }
    card = card.model_copy(update=settings)
    if team.leads:
        if refitters:
            (finish.folder / WEIGHTS).write_bytes(model.weights())
        (finish.folder / CARD).write_json(card.model_dump())
    for target in missing:
        images = finish.targets[target]
        scores, features = results.get(target) or score(images)
        if team.leads:
            thresholds = card.thresholds_for(images.rows.cell_names(card.threshold_by))
            guesses = {f"probe-{index}": probe(features) for index, probe in enumerate(probes)}
            finish.write(target, {"scores": scores, "thresholds": thresholds, **guesses})


def _refitted(model: Model, methods: Sequence[Method], train: Rows, scorer: Scorer, shards: Shards) -> Model:
    model = deepcopy(model)
    groups = train.cell_names(model.card.route_by)
    for route, network in zip(model.card.routes, model.networks, strict=True):

        def features(rows: Rows, network: Network = network) -> np.ndarray:
            return scorer(network, shards, rows.slots, keep_features=True)[1]

        for part in methods:
            part.refit(network.head, features, train.take(groups == route))
    return model


def _score(
    model: Model, images: Images, scorer: Scorer, shards: Shards, keep_features: bool
) -> tuple[np.ndarray, np.ndarray]:
    rows, card = images.rows, model.card
    fixed = None if card.views is None else np.array(card.views, np.float32)
    features = np.empty((len(rows), 0))

    def score(network: Network, which: np.ndarray) -> np.ndarray:
        nonlocal features

        def views(positions: np.ndarray) -> np.ndarray:
            if images.distorted:
                return Distortions(KINDS).draw(rows.keys[which[positions]], shards.shape, 0, 0)[None]
            return same_views(fixed, len(positions))

        logits, features = scorer(network, shards, rows.slots[which], views, keep_features)
        return activate(logits, card.exclusive).mean(1).numpy()

    return model.routed(rows.cell_names(card.route_by), score), features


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
        groups = rows.cell_names(getattr(splitter, "attributes", ()))
        for group in sorted(set(groups) - {EVERYONE}):
            # A threshold from a few patients is noise, and is one patient's score. They get everyone's.
            large = enough(scarcer_class(rows.take(groups == group)))
            fitted[group] = np.where(large, fit(groups == group, rules), np.nan).tolist()
    return {
        group: [None if np.isnan(value) else value for value in values] for group, values in fitted.items()
    }
