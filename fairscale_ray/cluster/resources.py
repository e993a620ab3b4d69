"""How many trials fit on a cluster at once, and with what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairscale_ray.common.errors import InputError
from fairscale_ray.training.settings import TrainSettings

Node = Mapping[str, float]
HEAD_NODE = "node:__internal_head__"  # a resource that only the head has
MEMORY_PER_WORKER = 3 * 2**30
MEMORY_PER_CONTROLLER = 2 * 2**30  # Tune's and Train's processes for one DDP trial, on the head
CPUS_PER_GPU = 8  # for nodes that have yet to start
IMAGES_PER_ENCODER = 256  # fewer do not repay starting another copy
MOST_ENCODERS = 256


@dataclass(frozen=True)
class Layout:
    workers: int
    cpus: int  # per worker
    gpus: float
    concurrent: int

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})}

    def places(self, nodes: Sequence[Node]) -> int:
        """A worker cannot span nodes."""
        needs = self.per_worker.items()
        return sum(min(int(node.get(kind, 0) / amount + 1e-9) for kind, amount in needs) for node in nodes)

    @property
    def needs(self) -> str:
        each = " and ".join(f"{amount:g} {kind}" for kind, amount in self.per_worker.items())
        return f"{self.workers} worker(s) with {each}"

    def __str__(self) -> str:
        return f"{self.concurrent} at a time, each on {self.needs}"


def lay_out(settings: TrainSettings, nodes: Sequence[Node], trials: int) -> Layout:
    """`trials` counts the whole study, finished or not, so that a resumed trial keeps its thread count."""
    workers, gpu_nodes = settings.workers, [node for node in nodes if node.get("GPU")]
    gpus = (
        settings.gpus_per_worker
        if settings.device == "gpu" or (settings.device == "auto" and gpu_nodes)
        else 0
    )
    if 0 < gpus < 1 < workers:
        raise InputError(
            "DDP needs a whole GPU for each worker. Set train.gpus_per_worker or train.workers to 1."
        )
    wanted = min(trials, settings.concurrent_trials or trials)
    for head in (node for node in nodes if workers > 1 and HEAD_NODE in node):
        wanted = min(
            wanted, settings.concurrent_trials or max(1, int(head["memory"] / MEMORY_PER_CONTROLLER))
        )
    if gpus:
        fair_share = (
            min((node.get("CPU", 0) / node["GPU"] for node in gpu_nodes), default=CPUS_PER_GPU) * gpus
        )
        cpus = settings.cpus_per_worker or max(1, int(min(fair_share, CPUS_PER_GPU)))
    else:
        if not (settings.concurrent_trials or settings.autoscale):
            memory = sum(node.get("memory", 0) for node in nodes if node.get("CPU"))
            wanted = min(wanted, max(1, int(memory / MEMORY_PER_WORKER / workers)))
        sizes = range(int(max(node.get("CPU", 0) for node in nodes)), 1, -1)
        roomy = (size for size in sizes if Layout(workers, size, 0, 0).places(nodes) >= wanted * workers)
        cpus = settings.cpus_per_worker or next(roomy, 1)
    layout = Layout(workers, cpus, gpus, wanted)
    if settings.autoscale:
        return layout
    if (places := layout.places(nodes)) < workers:
        needs = " and ".join(
            f"{workers} × {n:g} = {workers * n:g} {kind}" for kind, n in layout.per_worker.items()
        )
        has = " and ".join(
            f"{sum(node.get(kind, 0) for node in nodes):g} {kind}" for kind in layout.per_worker
        )
        raise InputError(
            f"A trial needs {needs}, but {len(nodes)} node(s) with {has} have room for {places} worker(s). "
            "Lower train.workers or train.cpus_per_worker, or set train.autoscale if the cluster can grow."
        )
    return Layout(workers, cpus, gpus, min(wanted, places // workers))


def encoder_copies(images: int) -> int:
    """Each copy of a frozen encoder is placed as a one-worker trial would be."""
    return min(-(-images // IMAGES_PER_ENCODER), MOST_ENCODERS)
