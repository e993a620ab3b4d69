"""Which images still lack their features, and computing those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from fairscale_ray.common.side_by_side import ahead
from fairscale_ray.feed.features import MOST_PART_BYTES, PLAIN, FeatureStore, View
from fairscale_ray.feed.order import gather
from fairscale_ray.feed.pipeline import BATCHES_AHEAD
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer, scoring_batch
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import on_device, tune_device
from fairscale_ray.models.network import Network
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.trial import Evaluation, Images, Trial

Need = tuple[Images, Sequence[View]]


@dataclass(frozen=True)
class Embedding:
    """Some images of one cohort, in order of slot, and where the features of each of their views belong."""

    shards: Shards
    slots: np.ndarray
    pixels: np.ndarray
    """Their hashes."""
    stores: dict[View, FeatureStore]

    @property
    def passes(self) -> int:
        return len(self.slots) * len(self.stores)

    def take(self, which: np.ndarray) -> "Embedding":
        return replace(self, slots=self.slots[which], pixels=self.pixels[which])

    def by_shard(self, most_rows: int) -> Iterator["Embedding"]:
        """In parts that each name and read one shard."""
        shard, row = np.divmod(self.slots, self.shards.rows)
        for rows in np.split(np.arange(len(shard)), np.flatnonzero(np.diff(shard)) + 1):
            alone = replace(
                self, shards=replace(self.shards, files=(self.shards.files[shard[rows[0]]],)), slots=row
            )
            yield from map(alone.take, np.array_split(rows, -(-len(rows) // most_rows)))

    def run(self, network: Network, scorer: Scorer) -> None:
        """Writes as it goes, so that memory stays flat and an interrupted run loses little."""
        size, written, done = scoring_batch(self.shards.shape, scorer.pipeline.device), 0, 0

        def embed(scorer: Scorer, numbered: tuple[int, np.ndarray]) -> torch.Tensor:
            step, batch = numbered
            hashes = self.pixels[step * size :][:size]
            views = np.stack([view.coefficients(hashes, self.shards.shape) for view in self.stores])
            return scorer.features(network, batch, views)

        batches = enumerate(ahead(gather(self.shards, self.slots, size), BATCHES_AHEAD))
        waiting: list[torch.Tensor] = []
        for embedded in scorer.map(embed, batches, len(self.slots) // size, [network]):
            waiting.append(embedded)
            done += len(embedded)
            if done == len(self.slots) or len(waiting) * waiting[0][:, 0].nbytes >= MOST_PART_BYTES:
                by_view = torch.cat(waiting).cpu().numpy().swapaxes(0, 1)
                for store, features in zip(self.stores.values(), by_view, strict=True):
                    store.add(self.pixels[written:done], features)
                waiting, written = [], done


class Embedder:
    """A frozen encoder on its device."""

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        backbone = encoder.load()
        tune_device(device)
        self.network = on_device(Network(backbone.module, backbone.width, 1), device)
        self.scorer = Scorer.of(device, backbone.mean, backbone.std, encoder.precision)

    def run(self, embedding: Embedding) -> int:
        """Stores the features, and returns how many."""
        embedding.run(self.network, self.scorer)
        return embedding.passes


def for_encoder(evaluations: Sequence[Evaluation]) -> list[Embedding]:
    """What these arms still need of the frozen backbone that they share."""
    needs = [need for each in evaluations for need in (*training_needs(each.trial), *evaluation_needs(each))]
    return _lacking(evaluations[0].trial, needs, route=0)


def for_own_networks(evaluations: Sequence[Evaluation], card: ModelCard) -> list[list[Embedding]]:
    """Per route, what the arms of one fine-tuned trial still need of its network."""
    needs = [need for each in evaluations for need in evaluation_needs(each)]
    by_route = []
    for route in range(len(card.routes)):
        own = [(images.take(card.scored_by(route, _routes(card, images))), views) for images, views in needs]
        by_route.append(_lacking(evaluations[0].trial, own, route))
    return by_route


def training_needs(trial: Trial) -> Iterator[Need]:
    if not trial.is_trained():
        yield from ((trial.train, trial.views), (trial.validation, [PLAIN]))
        if any(spec.kind.overrides("second_stage") for spec in trial.methods):
            yield trial.train, [PLAIN]


def evaluation_needs(evaluation: Evaluation) -> Iterator[Need]:
    trial, missing = evaluation.trial, evaluation.missing()
    if missing and evaluation.probes:
        yield trial.validation, evaluation.views
    if evaluation.refits and not evaluation.has_model():
        yield from ((trial.train, [PLAIN]), (trial.validation, [PLAIN]))
    for images in map(evaluation.targets.__getitem__, missing):
        yield images, evaluation.views_of(images)


def _routes(card: ModelCard, images: Images) -> np.ndarray:
    return card.routes_for(images.rows.cell_names(card.route_by))


def _lacking(trial: Trial, needs: Iterable[Need], route: int) -> list[Embedding]:
    """Views that lack the same images go together, so that those are read once."""
    wanted: dict[tuple[Shards, View], dict[Images, None]] = {}
    for images, views in needs:
        for view in views:
            wanted.setdefault((images.shards, view), {})[images] = None
    embeddings: dict[tuple[Shards, bytes], Embedding] = {}
    for (shards, view), sets in wanted.items():
        pixels, first = np.unique(np.concatenate([each.pixels for each in sets]), return_index=True)
        slots, store = np.concatenate([each.rows.slots for each in sets])[first], trial.store(view, route)
        lacking = np.flatnonzero(store.lacks(pixels))
        if len(lacking := lacking[np.argsort(slots[lacking])]):
            new = Embedding(shards, slots[lacking], pixels[lacking], {})
            embeddings.setdefault((shards, new.slots.tobytes()), new).stores[view] = store
    return list(embeddings.values())
