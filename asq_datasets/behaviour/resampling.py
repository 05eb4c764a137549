"""95% bootstrap intervals that resample whole traces, at a cost that does not grow with their number.

Traces are dealt into `GROUPS` groups by a hash of their id, and groups are resampled. A question is in the same
group in every subset, so an interval over several subsets allows for the questions that they share.
"""

import warnings
from functools import lru_cache

import numpy as np
import pandas as pd

from asq_datasets.traces.traces import Traces

GROUPS = 4096
DRAWS = 1000


def groups_of(traces: Traces) -> np.ndarray:
    """The group of each trace."""
    return np.concatenate([groups_by_id(batch.table["qid"].to_numpy()) for batch in traces.batches()])


def groups_by_id(ids: np.ndarray) -> np.ndarray:
    groups: np.ndarray = (pd.util.hash_array(ids, categorize=False) % GROUPS).astype(np.int32)
    return groups


def resampled(totals: np.ndarray) -> np.ndarray:
    """From each group's totals (the first axis), the grand totals of each draw. NaN with fewer than two groups."""
    used = totals[totals.reshape(len(totals), -1).any(axis=1)]
    if len(used) < 2:
        return np.full((1, *totals.shape[1:]), np.nan)
    return np.tensordot(_weights(len(used)), used.astype(float), axes=1)


def bounds(draws: np.ndarray) -> np.ndarray:
    """The low and high ends, over the draws in which a value is defined."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanquantile(draws, [0.025, 0.975], axis=0)


def mean_with_interval(values: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """The mean and its low and high ends, from a value and a group for each trace."""
    draws = resampled(np.stack([np.bincount(groups, weights, GROUPS) for weights in (values, None)], axis=1))
    low, high = bounds(draws[:, 0] / draws[:, 1])
    return values.mean() if len(values) else np.nan, low, high


@lru_cache(1)  # Every point of a curve resamples the same groups.
def _weights(groups: int) -> np.ndarray:
    """How often each draw takes each group."""
    random = np.random.default_rng(0)
    return np.array([np.bincount(random.integers(groups, size=groups), minlength=groups) for _ in range(DRAWS)], float)
