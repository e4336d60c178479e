"""Pearson's and Spearman's correlations."""

import numpy as np


def correlations(actual: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    pairs = np.c_[actual, predicted]
    once = np.ones(len(actual), int)
    return {"pearson": pearson(pairs, once), "spearman": spearman(pairs, once)}


def pearson(pairs: np.ndarray, counts: np.ndarray) -> float:
    """Correlate two columns, with rows weighted by `counts`. A constant column gives 0."""
    if not np.ptp(pairs[counts > 0], axis=0).all():
        return 0.0
    covariance = np.cov(pairs.T, fweights=counts)
    return float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1))


def spearman(pairs: np.ndarray, counts: np.ndarray) -> float:
    return pearson(np.transpose([_ranks(column, counts) for column in pairs.T]), counts)


def _ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rank some values. Equal values share the mean of their ranks."""
    place = np.unique(values, return_inverse=True)[1]
    equal = np.bincount(place, counts)
    return (np.cumsum(equal) - (equal - 1) / 2)[place]
