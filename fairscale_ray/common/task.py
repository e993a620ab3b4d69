"""What a network's outputs mean."""

from enum import StrEnum


class Task(StrEnum):
    MULTI_LABEL = "multi-label"  # any number of the labels may hold; each has its own sigmoid
    EXCLUSIVE = "exclusive"  # the labels are classes of which exactly one holds, under a softmax
