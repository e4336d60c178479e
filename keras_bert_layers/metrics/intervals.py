"""95% confidence intervals for scores. Each method also holds for a small number of rows."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 1000
Z = 1.96
STUDENT = (12.706, 4.303, 3.182, 2.776)  # in place of Z, for 1 to 4 degrees of freedom

# Computes a score from distinct rows of two values, and the weight of each.
Statistic = Callable[[np.ndarray, np.ndarray], float]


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


def correlation_interval(pairs: np.ndarray, correlation: Statistic) -> list[float]:
    """Compute a correlation's interval, as the union of Fisher's and the bootstrap's.

    Fisher's interval holds for few rows, and the bootstrap's for data that is far from normal.

    Args:
        pairs: (rows, 2) true and predicted values.
        correlation: computes it from the distinct pairs, and the count of each.
    """
    rows = len(pairs)
    if rows <= 3:
        return [-1.0, 1.0]
    found, low, high = _bootstrap(pairs, correlation)
    return [min(low, _fishers_low(found, rows)), max(high, -_fishers_low(-found, rows))]


def _bootstrap(rows: np.ndarray, statistic: Statistic) -> tuple[float, float, float]:
    """Return a statistic, and the ends of its percentile bootstrap interval."""
    values, counts = np.unique(np.asarray(rows, float), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    shares = counts / len(rows)
    drawn = [statistic(values, rng.multinomial(len(rows), shares)) for _ in range(RESAMPLES)]
    low, high = np.percentile(drawn, [2.5, 97.5]).tolist()
    return statistic(values, counts), low, high


def _fishers_low(correlation: float, rows: int) -> float:
    """Return the lower end of Fisher's interval."""
    # A few rows can be in perfect order by luck, so that counts as half a swap of two neighbours.
    correlation = min(correlation, 1 - 6 / (rows**3 - rows))
    error = math.sqrt(1.06 / (rows - 3))  # which holds for ranks too: Fieller et al. 1957
    shrink = math.tanh(Z * error)
    return (correlation - shrink) / (1 - correlation * shrink)  # tanh(atanh(r) - Z * error)


# Intervals of the difference between two models' scores. `ours` and `theirs` are (rows, 2), and
# both get the same resamples of the rows, so that the luck which they share cancels.


def paired_interval(
    rows: np.ndarray, statistic: Statistic, worst: ArrayLike, best: ArrayLike
) -> list[float]:
    """Compute a difference's interval by the Bayesian bootstrap, with one more row at each end.

    For rows that are right or wrong, it leaves out 0 just when McNemar's exact test does.

    Args:
        rows: (rows, 4) our two values, and then theirs.
        worst: the row that is added for the lower end, which only they answer rightly.
        best: that for the upper end, which only we do.
    """
    values, counts = np.unique(rows, axis=0, return_counts=True)
    ends = []
    for added, percentile in ((worst, 2.5), (best, 97.5)):
        rng = np.random.default_rng(0)
        every = np.vstack([values, added])
        weights = (rng.gamma(np.append(counts, 1)) for _ in range(RESAMPLES))
        drawn = [_difference(statistic, every, each) for each in weights]
        ends.append(float(np.percentile(drawn, percentile)))
    return ends


def _difference(statistic: Statistic, rows: np.ndarray, weights: np.ndarray) -> float:
    return statistic(rows[:, :2], weights) - statistic(rows[:, 2:], weights)


def share_difference(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """For scores as in `share_interval`. Each row has its part and its whole."""
    wholes = np.r_[ours[:, 1], theirs[:, 1]]
    if not wholes.any():
        return [-1.0, 1.0]
    whole = wholes[wholes > 0].mean()
    worst = [0, whole, whole, whole]
    best = [whole, whole, 0, whole]
    return paired_interval(np.c_[ours, theirs], _share, worst, best)


def _share(rows: np.ndarray, weights: np.ndarray) -> float:
    earned, possible = weights @ rows
    return earned / possible


def correlation_difference(
    ours: np.ndarray, theirs: np.ndarray, correlation: Statistic
) -> list[float]:
    """Compute the union of the bootstrap's interval and Zou's (2007), which builds on Fisher's.

    Each row has its true and its predicted value.
    """
    rows = len(ours)
    if rows <= 3:
        return [-2.0, 2.0]
    _, low, high = _bootstrap(np.c_[ours, theirs], partial(_difference, correlation))
    once = np.ones(rows, int)
    own = correlation(ours, once)
    other = correlation(theirs, once)
    mutual = correlation(np.c_[ours[:, 1], theirs[:, 1]], once)
    low = min(low, _zous_low(own, other, mutual, rows))
    high = max(high, -_zous_low(other, own, mutual, rows))
    return [low, high]


def _zous_low(first: float, second: float, mutual: float, rows: int) -> float:
    """Return the lower end for `first - second`. `mutual` correlates the two models' values."""
    below = first - _fishers_low(first, rows)
    above = -_fishers_low(-second, rows) - second
    spread = (1 - first**2) * (1 - second**2)
    shared = (mutual - first * second / 2) * (1 - first**2 - second**2 - mutual**2) + mutual**3
    dependence = np.clip(shared / spread, -1, 1) if spread else 0  # of the two correlations
    variance = below**2 + above**2 - 2 * dependence * below * above
    return first - second - math.sqrt(max(variance, 0))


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
