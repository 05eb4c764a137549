"""Score a run, by search and by trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from asq_datasets.replaying.judging import Judged
from asq_datasets.replaying.measures import Measure, TraceMeasure
from asq_datasets.replaying.patterns import step_values
from asq_datasets.traces.traces import Traces


@dataclass(frozen=True)
class Scores:
    """Arrays by the measure's name. By search, a trace measure covers the trace up to that step."""

    judged: Judged
    by_search: dict[str, np.ndarray]
    by_trace: dict[str, np.ndarray]


def score(traces: Traces, run: pl.DataFrame, measures: Sequence[Measure], k: int) -> Scores:
    """Every trace must have a search, and a relevant document unless no measure needs one."""
    judged = Judged(traces, run, k)
    at_step = step_values(judged, [measure for measure in measures if not isinstance(measure, TraceMeasure)])
    counts = traces.search_counts
    by_search, by_trace = {}, {}
    for measure in measures:
        name = str(measure)
        if isinstance(measure, TraceMeasure):
            by_search[name] = measure.up_to(judged)
            by_trace[name] = by_search[name][np.cumsum(counts) - 1]
        else:
            by_search[name] = at_step[name]
            by_trace[name] = np.bincount(judged.rows, at_step[name], len(traces)) / counts
    return Scores(judged, by_search, by_trace)
