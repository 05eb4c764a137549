"""The documents behind each search: those that were logged, or those of a replay."""

from typing import TYPE_CHECKING

import polars as pl

from asq_datasets.errors import AsqError, at_least_one
from asq_datasets.traces.traces import Traces

if TYPE_CHECKING:
    from asq_datasets.pipelines.catalogue import PipelineLike


def rankings_of(traces: Traces, pipeline: "PipelineLike | None" = None, k: int | None = None) -> pl.DataFrame:
    """`row`, `step`, `rank` (from 1) and `docno`, in that order. A search without results has no line.

    They are the logged rankings unless a `pipeline` is given. `k` defaults to the logged depth, else 3.
    """
    from asq_datasets.pipelines.catalogue import named_pipelines
    from asq_datasets.replaying.population import Population
    from asq_datasets.replaying.replay import checked_runs, default_depth
    from asq_datasets.replaying.retrieval import logged_run

    at_least_one(k=k)
    if pipeline is None:
        check_logged(traces, k)
        run = logged_run(traces, k)
    else:
        everything = Population(traces, traces, {}, judged=False)
        named = named_pipelines([pipeline], traces.collection)
        (run,) = checked_runs(everything, named, k or default_depth([traces])).values()
    return traces.search_table().select("row", "step")[run["search"]].hstack(run.select("rank", "docno"))


def check_logged(traces: Traces, k: int | None = None) -> None:
    """Refuse traces whose own rankings are missing or shallower than `k`."""
    remedy = "Give pipeline= (--pipeline), such as pisa or tantivy with collection= (--collection), to replay it."
    if traces.logged_depth is None:
        raise AsqError(f"This needs the documents that each search returned, and {traces.name} logs none. {remedy}")
    if k is not None and k > traces.logged_depth:
        raise AsqError(f"k={k} exceeds the logged depth of {traces.name}, {traces.logged_depth}. {remedy}")
