"""95% confidence intervals for scores. Each method also holds for a small number of rows."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 1000
Z = 1.96
STUDENT = (12.706, 4.303, 3.182, 2.776)  # in place of Z, for 1 to 4 degrees of freedom


def wilson(successes: ArrayLike, trials: ArrayLike, z: float = Z) -> tuple[np.ndarray, np.ndarray]:
    """Compute Wilson's score interval for proportions. With no trials, it is 0 to 1."""
    trials = np.asarray(trials, float)
    successes = np.asarray(successes, float)
    variance = successes * (trials - successes) / np.where(trials > 0, trials, 1)
    middle = successes + z**2 / 2
    margin = z * np.sqrt(np.maximum(variance, 0) + z**2 / 4)
    low = (middle - margin) / (trials + z**2)
    high = (middle + margin) / (trials + z**2)
    return np.where(successes > 0, low, 0.0)[()], np.where(successes < trials, high, 1.0)[()]


def share_interval(parts: ArrayLike, wholes: ArrayLike = 1) -> list[float]:
    """Compute the interval of sum(parts) / sum(wholes), where each row earns a part of its whole.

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
    """Compute a correlation's interval, as the union of Fisher's and the bootstrap's.

    Fisher's interval holds for few rows, and the bootstrap's for data that is far from normal.

    Args:
        pairs: (rows, 2) true and predicted values.
        correlation: computes it from the distinct pairs, and the count of each.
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
    """Return the lower end of Fisher's interval."""
    # A few rows can be in perfect order by luck, so that counts as half a swap of two neighbours.
    correlation = min(correlation, 1 - 6 / (rows**3 - rows))
    error = math.sqrt(1.06 / (rows - 3))  # which holds for ranks too: Fieller et al. 1957
    shrink = math.tanh(Z * error)
    return (correlation - shrink) / (1 - correlation * shrink)  # tanh(atanh(r) - Z * error)


def loss_interval(sums: np.ndarray, counts: np.ndarray, reuse: float = 0) -> list[float]:
    """Compute Student's t interval of a mean loss, from two or more batches' sums and counts.

    Args:
        reuse: if the batches were drawn from a corpus, how often each of its tokens was. Drawing
            more often makes the loss on that corpus surer, but not the loss on other text.
    """
    mean = sums.sum() / counts.sum()
    error = np.std(sums - mean * counts, ddof=1) / counts.mean() / math.sqrt(len(sums))
    margin = _student(len(sums) - 1) * error * math.sqrt(1 + reuse)
    return [float(max(mean - margin, 0)), float(mean + margin)]


def _student(degrees: int) -> float:
    if degrees <= len(STUDENT):
        return STUDENT[degrees - 1]
    return Z + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3  # by Cornish and Fisher
