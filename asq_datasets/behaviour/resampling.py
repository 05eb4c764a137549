"""95% bootstrap intervals that resample whole traces, at a cost that does not grow with their number.

Traces are dealt into `GROUPS` groups by a hash of their id, and groups are resampled. A question is in the same
group in every subset, so an interval over several subsets allows for the questions that they share.
"""

import warnings

import numpy as np
import pandas as pd

from asq_datasets.traces.traces import Traces

GROUPS = 4096
DRAWS = 1000


def groups_of(traces: Traces) -> np.ndarray:
    """The group of each trace."""
    ids = (batch.table["qid"].to_numpy() for batch in traces.batches())
    return np.concatenate([(pd.util.hash_array(part, categorize=False) % GROUPS).astype(np.int32) for part in ids])


def resampled(totals: np.ndarray) -> np.ndarray:
    """From each group's totals (the first axis), the grand totals of each draw. NaN with fewer than two groups."""
    used = totals[totals.reshape(len(totals), -1).any(axis=1)]
    if len(used) < 2:
        return np.full((1, *totals.shape[1:]), np.nan)
    random = np.random.default_rng(0)
    weights = [np.bincount(random.integers(len(used), size=len(used)), minlength=len(used)) for _ in range(DRAWS)]
    return np.tensordot(np.array(weights, float), used.astype(float), axes=1)


def bounds(draws: np.ndarray) -> np.ndarray:
    """The low and high ends, over the draws in which a value is defined."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanquantile(draws, [0.025, 0.975], axis=0)


def mean_with_interval(name: str, values: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """The columns `name`, `name_low` and `name_high`, from a value and a group for each trace."""
    draws = resampled(np.stack([np.bincount(groups, weights, GROUPS) for weights in (values, None)], axis=1))
    low, high = bounds(draws[:, 0] / draws[:, 1])
    return {name: values.mean() if len(values) else np.nan, f"{name}_low": low, f"{name}_high": high}
