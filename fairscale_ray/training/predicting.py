"""Scoring raw files with a saved model, on this machine."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fairscale_ray.errors import InputError, some
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.imaging.files import IMAGE_SUFFIXES, UnreadableImage, is_dicom
from fairscale_ray.imaging.load import load_views
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.storage import Place
from fairscale_ray.tables import UTF8, as_text, find_column, read_table
from fairscale_ray.training.card import ModelCard
from fairscale_ray.training.model import Model
from fairscale_ray.training.network import Network
from fairscale_ray.training.scoring import activate, run_views, same_views, scoring_batch
from fairscale_ray.training.settings import ModelSettings
from fairscale_ray.training.stated_groups import keep_stated
from fairscale_ray.training.step import place, tune_device, uses_bf16

ImageSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def list_images(source: ImageSource, encoding: str = UTF8) -> pd.DataFrame:
    """A table with `path` as the user knows it, and `file` and `mask_file` resolved."""
    where = Place.of("." if isinstance(source, pd.DataFrame) else source)
    if isinstance(source, pd.DataFrame):
        table, root = read_table(source, ["path"]), where
    elif not where.exists():
        raise InputError(f"There is no folder or file {where}.")
    elif where.is_dir():
        names = [
            name for name, info in where.listing(True).items() if info.is_file and "/." not in f"/{name}"
        ]
        # DICOM exports often have no extension, or a UID that only looks as if it had one.
        images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) or _is_dicom(where / name)]
        table, root = pd.DataFrame({"path": sorted(images)}), where
    elif where.name.lower().endswith(IMAGE_SUFFIXES) or _is_dicom(where):
        table, root = pd.DataFrame({"path": [where.name]}), where.parent
    else:
        table, root = read_table(where, ["path"], encoding), where.parent
    if table.empty:
        raise InputError(f"Found no images in {where}. They end in {some(IMAGE_SUFFIXES, 9)}.")

    def resolve(column: str | None) -> list[str | None]:
        cells: Sequence[Any] = (
            as_text(table[column]).str.replace("\\", "/") if column else [None] * len(table)
        )
        return [
            None if pd.isna(cell) else cell if "://" in cell or os.path.isabs(cell) else str(root / cell)
            for cell in cells
        ]

    files = {"file": resolve("path"), "mask_file": resolve(find_column(table, "mask"))}
    return (
        keep_stated(table)
        .reset_index(drop=True)
        .assign(**{name: pd.Series(cells, dtype=object) for name, cells in files.items()})
    )


def _is_dicom(file: Place) -> bool:
    with file.open() as stream:
        return is_dicom(stream.read(132)) and file.name != "DICOMDIR"


def check_masks(table: pd.DataFrame, card: ModelCard) -> None:
    if (card.preprocessing.needs_mask or card.brain_masks) and table["mask_file"].isna().all():
        raise InputError(
            "This model was trained on masked or cropped images. Give a table with `path` and `mask`."
        )


def load_batches(table: pd.DataFrame, card: ModelCard, size: int) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Pixels, and for each row why it could not be read, if so. Decoding runs a few batches ahead."""
    view = card.preprocessing

    def load(rows: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        pixels, problems = np.zeros((len(rows), *view.shape), np.uint8), [""] * len(rows)
        for index, (file, mask) in enumerate(zip(rows["file"], rows["mask_file"], strict=True)):
            try:
                if file is None or (card.brain_masks and mask is None):
                    raise UnreadableImage("its path or mask is blank")
                pixels[index] = load_views(
                    file, mask if card.brain_masks or view.needs_mask else None, [view]
                )[0]
            except UnreadableImage as error:
                problems[index] = str(error)
        return pixels, problems

    threads = min(torch.get_num_threads(), 16)
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[tuple[np.ndarray, list[str]]]] = deque()
        for start in range(0, len(table), size):
            ahead.append(pool.submit(load, table.iloc[start : start + size]))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def score_files(model: Model, table: pd.DataFrame) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Scores and problems, batch by batch. `table` has `file`, `mask_file` and `route`."""
    card, device = model.card, model.device
    tune_device(device)
    feed, bf16 = DirectPipeline(device, card.mean, card.std), uses_bf16(card.precision, device)
    views = None if card.views is None else np.array(card.views, np.float32)
    size = scoring_batch(card.preprocessing.shape, device)
    for step, (pixels, problems) in enumerate(load_batches(table, card, size)):

        def score(network: Network, which: np.ndarray, pixels: np.ndarray = pixels) -> np.ndarray:
            logits = run_views(network, feed, pixels[which], same_views(views, len(which)), bf16)[0]
            return activate(logits.cpu(), card.exclusive).mean(1).numpy()

        scores = model.routed(table["route"].iloc[step * size :][:size].to_numpy(object), score)
        scores[list(map(bool, problems))] = np.nan
        yield scores, problems


class _Channels(nn.Module):
    def __init__(self, mean: Sequence[float], std: Sequence[float], dimensions: int) -> None:
        super().__init__()
        self.mean, self.std = (
            nn.Buffer(torch.tensor(each).reshape(-1, *[1] * dimensions)) for each in (mean, std)
        )

    def forward(self, grey: Tensor) -> Tensor:
        return (grey - self.mean) / self.std


def wrap(
    classifier: nn.Module,
    labels: Sequence[str],
    shape: Sequence[int] = (224, 224),
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    equalize: bool = False,
    softmax: bool = False,
) -> Model:
    """A copy of your own classifier as a model for `predict` and `explain`.

    It must return a logit per label. It is given a channel per entry of `mean`: (grey in [0, 1] − mean) / std.
    """
    network = Network(nn.Sequential(_Channels(mean, std, len(shape)), deepcopy(classifier).cpu()), 1, 1)
    network.set_submodule("head", nn.Identity())
    with torch.no_grad():
        found = tuple(network.eval()(torch.zeros(1, 1, *shape))[0].shape)
    if found != (1, len(labels)):
        raise InputError(
            f"The classifier returns {found[1:]} values per image, but there are {len(labels)} labels."
        )
    view, settings = Preprocessing(shape=tuple(shape), equalize=equalize), ModelSettings(name="wrapped")
    card = ModelCard(
        labels=tuple(labels),
        exclusive=softmax,
        network=settings,
        preprocessing=view,
        mean=0,
        std=1,
        precision="float32",
    )
    return Model(card, [place(network, best_device())])
