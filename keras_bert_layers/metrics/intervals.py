"""How sure a score is: 95% confidence intervals, each of which also holds for few rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

RESAMPLES = 1000
Z = 1.96
STUDENT = (12.706, 4.303, 3.182, 2.776)  # in place of Z, for 1 to 4 degrees of freedom


def wilson(successes: Any, trials: Any, z: float = Z) -> tuple[Any, Any]:
    """Wilson's score interval for a proportion, of numbers or of arrays. With no trial, 0 to 1."""
    trials = np.asarray(trials, float)
    successes = np.asarray(successes, float)
    variance = successes * (trials - successes) / np.where(trials > 0, trials, 1)
    middle = successes + z**2 / 2
    reach = z * np.sqrt(np.maximum(variance, 0) + z**2 / 4)
    low = (middle - reach) / (trials + z**2)
    high = (middle + reach) / (trials + z**2)
    return np.where(successes > 0, low, 0.0)[()], np.where(successes < trials, high, 1.0)[()]


def share_interval(parts: Any, wholes: Any = 1) -> list[float]:
    """Of the sum of `parts` over the sum of `wholes`, where each row earns a part of its whole.

    This is the Bayesian bootstrap with one more row, which earns nothing for the lower end and all
    for the upper. For rows of 0 and 1 it gives Clopper and Pearson's interval.
    """
    rows = np.stack(np.broadcast_arrays(parts, wholes), axis=1).astype(float)
    rows = rows[rows[:, 1] > 0]
    if not len(rows):
        return [0.0, 1.0]
    values, counts = np.unique(rows, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    earned, possible = np.transpose([rng.gamma(counts) @ values for _ in range(RESAMPLES)])
    added = rng.exponential(rows[:, 1].mean(), RESAMPLES)
    low = np.percentile(earned / (possible + added), 2.5)
    high = np.percentile((earned + added) / (possible + added), 97.5)
    return [float(low), float(high)]


def correlation_interval(
    pairs: np.ndarray, correlation: Callable[[np.ndarray, np.ndarray], float]
) -> list[float]:
    """The wider ends of two: Fisher's holds for few rows, and the bootstrap's for odd ones.

    Args:
        correlation: given the distinct pairs, and how often each counts.
    """
    rows = len(pairs)
    if rows <= 3:
        return [-1.0, 1.0]
    values, counts = np.unique(np.asarray(pairs, float), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    ends = [correlation(values, rng.multinomial(rows, counts / rows)) for _ in range(RESAMPLES)]
    ends = np.percentile(ends, [2.5, 97.5]).tolist()
    found = correlation(values, counts)
    return [min(ends[0], _fishers_low(found, rows)), max(ends[1], -_fishers_low(-found, rows))]


def _fishers_low(correlation: float, rows: int) -> float:
    """Few rows are in perfect order by luck, so that counts as half a swap of two neighbours."""
    correlation = min(correlation, 1 - 6 / (rows**3 - rows))
    error = math.sqrt(1.06 / (rows - 3))  # which holds for ranks too: Fieller et al. 1957
    shrink = math.tanh(Z * error)
    return (correlation - shrink) / (1 - correlation * shrink)  # tanh(atanh(r) - Z * error)


def loss_interval(sums: np.ndarray, counts: np.ndarray, reuse: float = 0) -> list[float]:
    """Student's, of a mean loss, from its sum and its count in each of two or more batches.

    Args:
        reuse: if the batches were drawn from a corpus, how often each of its tokens was. Drawing
            more often makes the loss on that corpus surer, but not the loss on other text.
    """
    mean = sums.sum() / counts.sum()
    error = np.std(sums - mean * counts, ddof=1) / counts.mean() / math.sqrt(len(sums))
    reach = _student(len(sums) - 1) * error * math.sqrt(1 + reuse)
    return [float(max(mean - reach, 0)), float(mean + reach)]


def _student(degrees: int) -> float:
    if degrees <= len(STUDENT):
        return STUDENT[degrees - 1]
    return Z + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3  # by Cornish and Fisher
