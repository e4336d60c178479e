"""How sure a score is: the middle 95% of what it would be on resamples of its rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

RESAMPLES = 1000


def wilson(successes: Any, trials: Any, z: float = 1.96) -> tuple[Any, Any]:
    """Wilson's score interval for a proportion, of numbers or of arrays. With no trial, 0 to 1."""
    trials = np.asarray(trials, float)
    successes = np.asarray(successes, float)
    variance = successes * (trials - successes) / np.where(trials > 0, trials, 1)
    middle = successes + z**2 / 2
    reach = z * np.sqrt(np.maximum(variance, 0) + z**2 / 4)
    low = (middle - reach) / (trials + z**2)
    high = (middle + reach) / (trials + z**2)
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def interval(
    name: str, rows: Any, score: Callable[[np.ndarray, np.ndarray], float]
) -> dict[str, Any]:
    """A report's entry for one of its scores, by the percentile bootstrap.

    Args:
        rows: the numbers that each row adds to the score.
        score: given the distinct rows, and how often a resample has each.
    """
    values, counts = np.unique(np.asarray(rows, float), axis=0, return_counts=True)
    rng, total = np.random.default_rng(0), counts.sum()
    found = [score(values, rng.multinomial(total, counts / total)) for _ in range(RESAMPLES)]
    return {f"{name}_interval": np.percentile(found, [2.5, 97.5]).tolist()}


def mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(counts @ values / counts.sum())


def ratio(values: np.ndarray, counts: np.ndarray) -> float:
    """Each row has its part of a numerator and of a denominator."""
    above, below = counts @ values
    return float(above / below) if below else 0.0
