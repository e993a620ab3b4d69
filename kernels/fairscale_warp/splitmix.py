"""SplitMix64 (Steele, Lea and Flood, 2014), as plain arithmetic that NumPy runs and Numba compiles."""

from typing import Any

import numpy as np

INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def mix(state: Any) -> Any:
    """64 random bits from a uint64 state, or from an array of them."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
