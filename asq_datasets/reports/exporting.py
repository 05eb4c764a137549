"""`export`: searches as files that other tools read."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from asq_datasets.errors import AsqError, unknown
from asq_datasets.files.cache import StrPath, new_output
from asq_datasets.reports.benchmarks import Written, write_beir, write_trec
from asq_datasets.reports.training import write_training
from asq_datasets.traces.traces import Traces

WRITERS: dict[str, Callable[..., Written]] = {"trec": write_trec, "beir": write_beir, "training": write_training}


def export(traces: Traces, out: StrPath, *, to: str = "trec", **options: Any) -> pd.DataFrame:
    """Write a new folder, whole or not at all. Returns each file's `rows`, with notes in `attrs["notes"]`.

    Args:
        to: `trec` (topics, qrels and runs), `beir` (a collection) or `training` (rows for sentence-transformers).
        options: For `trec`: `pipelines` and `k`, as in `replay`. For `beir`: `allow_licensed`. For `training`:
            `pipelines` (one, to mine negatives), `negatives`, `context`, `allow_test_questions`, `allow_licensed`.
    """
    if not isinstance(traces, Traces):
        raise AsqError(f"Expected Traces, not a {type(traces).__name__}. Get them from asq.load().")
    if to not in WRITERS:
        raise unknown("kind of export", to, WRITERS)
    offered = inspect.getfullargspec(WRITERS[to]).kwonlyargs
    if stray := [name for name in options if name not in offered]:
        raise unknown(f"option of a {to} export", stray[0], offered)
    with new_output(Path(out).expanduser()) as folder:
        rows, notes = WRITERS[to](traces, folder, **options)
    table = pd.Series(rows, name="rows").rename_axis("file").to_frame()
    table.attrs["notes"] = notes
    return table
