"""The learning rate as a function of progress, so that it needs no state to resume."""

from math import cos, pi

from fairscale_ray.training.settings import TrainSettings

WARM_UP, WARM_START = 0.3, 1 / 25


def _ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + cos(pi * progress)) / 2


def rate_factor(settings: TrainSettings, epochs_done: float) -> float:
    progress, final = epochs_done / settings.epochs, settings.final_learning_rate / settings.learning_rate
    match settings.schedule:
        case "one-cycle" if progress < WARM_UP:
            return _ease(WARM_START, 1, progress / WARM_UP)
        case "one-cycle":
            return _ease(1, final, (progress - WARM_UP) / (1 - WARM_UP))
        case "cosine":
            return _ease(1, final, progress)
        case "step":
            return settings.step_factor ** (epochs_done // settings.step_epochs)
    return 1.0
