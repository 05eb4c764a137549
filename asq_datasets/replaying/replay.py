"""`replay`: agents' searches through any pipelines, scored beside the logged rankings."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np
import polars as pl

from asq_datasets.errors import AsqError, at_least_one
from asq_datasets.pipelines.catalogue import Pipelines, named_pipelines
from asq_datasets.pipelines.stages import may_keep_state, uses_trace
from asq_datasets.replaying.agents import Reports
from asq_datasets.replaying.measures import Measure, Novelty, parse_measures
from asq_datasets.replaying.population import Population, population
from asq_datasets.replaying.report import LOGGED, Report
from asq_datasets.replaying.retrieval import logged_run, retrieve
from asq_datasets.replaying.scoring import score
from asq_datasets.replaying.validity import UNREPEATABLE, remembers
from asq_datasets.traces.traces import Traces

Measures = Iterable[Measure | str] | Measure | str


@overload
def replay(traces: Traces, pipelines: Pipelines | None = None, **options: Any) -> Report: ...
@overload
def replay(
    traces: Sequence[Traces] | Mapping[str, Traces], pipelines: Pipelines | None = None, **options: Any
) -> Reports: ...
def replay(  # type: ignore[misc]
    traces: Traces | Sequence[Traces] | Mapping[str, Traces],
    pipelines: Pipelines | None = None,
    *,
    k: int | None = None,
    measures: Measures | None = None,
    limit: int | None = None,
    seed: int = 0,
    context: bool = False,
    scheduler: str | None = None,
) -> Report | Reports:
    """Score pipelines on one subset (a `Report`) or on several (`Reports`, one for each).

    Args:
        pipelines: PyTerrier transformers or built-ins' names, in a dict that names the rows or in a list.
        k: Documents kept per search. By default the logged depth (of several subsets, the least), else 3.
        measures: Trace measures and any from ir_measures, or their names.
        limit: Replay this many whole scorable traces, chosen by `seed`.
        context: Also pass `trace`, `step`, `question` and `thought` to every pipeline.
        scheduler: The address of a Dask scheduler to spread retrieval over.
    """
    at_least_one(limit=limit)
    subsets = by_name(traces)
    k = chosen_depth(k, subsets.values())
    given = None if measures is None else parse_measures(measures, k)
    chosen: dict[str, list[Measure]] = {
        name: ([Novelty] if t.is_log else parse_measures(None, k)) if given is None else given
        for name, t in subsets.items()
    }
    populations = {
        name: population(subset, limit=limit, seed=seed, need_qrels=any(m != Novelty for m in chosen[name]))
        for name, subset in subsets.items()
    }
    reports = {name: _replay(populations[name], pipelines, k, chosen[name], context, scheduler) for name in subsets}
    for earlier, later in pairwise(reports.values()):
        _check_forgotten(earlier, later)
    return reports[traces.name] if isinstance(traces, Traces) else Reports(reports)


def by_name(traces: Traces | Sequence[Traces] | Mapping[str, Traces]) -> dict[str, Traces]:
    """One subset or several, by name. Equal names are numbered."""
    given = (
        list(traces.values() if isinstance(traces, Mapping) else traces)
        if isinstance(traces, Mapping | list | tuple)
        else [traces]
    )
    subsets = [subset for subset in given if isinstance(subset, Traces)]
    if not subsets or len(subsets) < len(given):
        raise AsqError("Expected Traces, or a list or dict of them. Get them from asq.load().")
    names = list(traces) if isinstance(traces, Mapping) else [subset.name for subset in subsets]
    numbered = (name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, start=1))
    return dict(zip(numbered, subsets, strict=True))


def only(traces: Traces) -> Traces:
    if not isinstance(traces, Traces):
        raise AsqError(f"Expected one subset's Traces, not a {type(traces).__name__}. Get them from asq.load().")
    return traces


def chosen_depth(k: int | None, subsets: Iterable[Traces]) -> int:
    """A plain int, as ir_measures refuses NumPy's."""
    at_least_one(k=k)
    return int(k or default_depth(subsets))


def default_depth(subsets: Iterable[Traces]) -> int:
    return min((traces.logged_depth for traces in subsets if traces.logged_depth), default=3)


def checked_runs(chosen: Population, pipelines: Mapping[str, Any], k: int, **options: Any) -> dict[str, pl.DataFrame]:
    """Retrieve, and refuse runs whose scores would be zero for a reason that has nothing to do with ranking."""
    try:
        runs = retrieve(chosen.traces, pipelines, k, id_column=chosen.id_column, **options)
    except AsqError as error:
        if "'url_hash'" in str(error):
            raise AsqError(f"{chosen.traces.name} has no qrels. {_CLICKS}") from error
        raise
    for name, run in runs.items():
        if run.is_empty():
            raise AsqError(f"The pipeline {name!r} returned nothing for any search. Check its index and its input.")
        if chosen.id_column == "docno":
            _check_ids(chosen.traces, run, f"The pipeline {name!r}")
    return runs


_CLICKS = (
    "Set CLUEWEB22_HOME to map its clicks to ClueWeb22 ids, or use a pipeline that returns url_hash, as drgym does."
)


def _replay(
    chosen: Population,
    pipelines: Pipelines | None,
    k: int,
    measures: list[Measure],
    context: bool,
    scheduler: str | None,
) -> Report:
    traces, depth = chosen.traces, chosen.everything.logged_depth
    transformers = named_pipelines(pipelines, traces.collection)
    if LOGGED in transformers:
        raise AsqError(f"The name {LOGGED!r} is kept for the logged rankings. Give that pipeline another.")
    runs, no_logged = {}, None
    if depth is None:
        no_logged = "it logs no rankings"
    elif k > depth:
        no_logged = f"k={k} exceeds its logged depth of {depth}"
    elif unranked := traces.unranked_counts.sum():
        no_logged = f"{unranked:,} of its searches have no logged ranking, and would count as misses"
    elif chosen.id_column != "docno":
        no_logged = f"it is judged by clicked URLs, which its rankings do not name. {_CLICKS[:-1]}"
    else:
        runs[LOGGED] = logged_run(traces, k)
        _check_ids(traces, runs[LOGGED], "The log")
    if not runs and not transformers:
        raise AsqError(f"{traces.name} has nothing to score without a pipeline: {no_logged}.")
    runs |= checked_runs(chosen, transformers, k, context=context, scheduler=scheduler)
    scores = {name: score(traces, run, measures, k) for name, run in runs.items()}
    return Report(chosen, k, measures, scores, transformers, no_logged, context, scheduler)


def _check_forgotten(earlier: Report, later: Report) -> None:
    """Subsets share their ids, so a pipeline that keeps state by id would carry one agent's searches into another's."""
    if len({traces.collection and traces.collection.id for traces in (earlier.traces, later.traces)}) > 1:
        return
    for name, pipeline in later.pipelines.items():
        runs, context = (earlier.scores[name].judged, later.scores[name].judged), later.context or uses_trace(pipeline)
        if may_keep_state(pipeline) and remembers(*runs, context=context):
            raise AsqError(f"The pipeline {name!r} cannot be replayed on several subsets at once. {UNREPEATABLE}")


def _check_ids(traces: Traces, run: pl.DataFrame, who: str) -> None:
    """One id that the qrels know is proof enough, so the documents are opened only if there is none."""
    collection = traces.collection
    if run.is_empty() or collection is None or not collection.has_documents:
        return
    judged = traces.qrels_table()["docno"].implode()
    if any(part["docno"].is_in(judged).any() for part in (run.head(1_000), run)):
        return
    corpus = collection.corpus()
    if not corpus.rows_of(run["docno"].unique()).count():
        raise AsqError(
            f"{who} gives only document ids that the collection {collection.id} does not have, such as "
            f"{run['docno'][0]!r}; its ids look like {corpus.docnos_at(np.zeros(1, int))[0]!r}. "
            "Use the collection that the ids belong to."
        )
    relevant = traces.qrels_table().filter(pl.col("label") > 0)["docno"]
    if len(relevant) and not corpus.rows_of(relevant.unique()).count():
        raise AsqError(
            f"The collection {collection.id} has none of the relevant documents, such as {relevant[0]!r}; its ids look "
            f"like {run['docno'][0]!r}. Check that the qrels belong to it, and that no spreadsheet changed their ids."
        )
