"""Assessability: whether a subset can support a rigorous comparison of retrievers. The definitions are ours."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import polars as pl

from asq_datasets.errors import AsqError
from asq_datasets.replaying import statistics
from asq_datasets.replaying.organic import organic, paged
from asq_datasets.replaying.retrieval import RUN, retrieve
from asq_datasets.replaying.scoring import score
from asq_datasets.replaying.validity import UNREPEATABLE, mean_over_traces

if TYPE_CHECKING:
    from asq_datasets.replaying.report import Report

SEARCHES, AT_K, AT_BUDGET = "agent's searches", "question at k", "question at budget"


def coverage(report: "Report") -> pd.DataFrame:
    rows = {}
    for name, scores in report.scores.items():
        judged = scores.judged
        labelled = judged.shown.join(judged.qrels, on=["row", "docno"], how="semi")["row"].to_numpy()
        shown = np.bincount(judged.rows, judged.lengths)
        shares = np.bincount(labelled, minlength=len(shown))[shown > 0] / shown[shown > 0]
        rows[name] = {
            "judged traces": (report.population.everything.relevant_counts > 0).mean(),
            "judged documents": shares.mean() if len(shares) else np.nan,
            "empty rankings": mean_over_traces(judged, judged.lengths == 0),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("pipeline")


def assessability(report: "Report") -> pd.DataFrame:
    if len(report.scores) < 2 or not report.measures:
        raise AsqError("Assessability is about telling pipelines apart, so it needs a measure and at least two rows.")
    by_measure = report.by_measure
    stability = statistics.stability(by_measure)
    rows = {}
    for measure, values in by_measure.items():
        pairs = statistics.told_apart(values)
        rows[measure] = {
            "detectable": pairs["detectable"].dropna().median(),
            "pairs told apart": (pairs["p"] < statistics.ALPHA).mean(),
            "stability": stability[measure],
            "pairs": len(pairs),
            "traces": len(report.traces),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")


def organic_means(report: "Report") -> pd.DataFrame:
    if not report.pipelines:
        raise AsqError("Only a pipeline can be run on the human questions. Replay one.")
    if report.unrepeatable:
        raise AsqError(f"The pipeline {report.unrepeatable[0]!r} cannot be run on the questions. {UNREPEATABLE}")
    questions, k, steps = organic(report.population), report.k, report.traces.search_counts

    def runs(chosen: np.ndarray, depth: int) -> dict[str, pl.DataFrame]:
        found = retrieve(
            questions.traces.where(chosen),
            report.pipelines,
            depth,
            context=report.context,
            scheduler=report.scheduler,
            id_column=questions.id_column,
        )
        at = pl.Series(np.flatnonzero(chosen), dtype=pl.UInt32)
        return {name: run.with_columns(search=at.gather(run["search"])) for name, run in found.items()}

    # Budgets are rounded up to a power of 4, so that one long loop does not make every question's ranking deep.
    pages = 4 ** np.ceil(np.log2(steps) / 2).astype(int)
    at_k = runs(np.ones(len(steps), bool), k)
    for name, run in at_k.items():
        if run.is_empty():
            raise AsqError(f"The pipeline {name!r} returned nothing for any human question, as a saved run would.")
    deep = [runs(pages == size, int(size) * k) for size in np.unique(pages)]
    rows = []
    for name in report.pipelines:
        long = pl.concat([RUN.to_frame(), *(found[name] for found in deep)]).sort("search", "rank")
        views = {
            SEARCHES: report.scores[name],
            AT_K: score(questions.traces, at_k[name], report.measures, k),
            AT_BUDGET: score(report.traces, paged(long, steps, k), report.measures, k),
        }
        for queries, scores in views.items():
            rows.append({"pipeline": name, "queries": queries} | {m: v.mean() for m, v in scores.by_trace.items()})
    return pd.DataFrame(rows)


def organic_agreement(report: "Report") -> pd.DataFrame:
    means = report.organic.set_index("queries")
    rows = {
        str(measure): {
            queries: statistics.order_agreement(*(means.loc[[q], str(measure)].to_numpy() for q in (SEARCHES, queries)))
            for queries in (AT_K, AT_BUDGET)
        }
        for measure in report.measures
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")
