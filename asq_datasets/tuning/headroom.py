"""What a pipeline would score if a re-ranker that knows the qrels reordered its top 100."""

from typing import Any

import numpy as np
import polars as pl
import pyterrier as pt
from scipy import sparse

from asq_datasets.pipelines.rankings import slot
from asq_datasets.pipelines.stages import stages_of, uses_trace
from asq_datasets.replaying.judging import Judged
from asq_datasets.replaying.measures import Measure, TraceMeasure
from asq_datasets.replaying.population import Population
from asq_datasets.replaying.retrieval import RUN, retrieve
from asq_datasets.replaying.scoring import score

DEPTH = 100
_TRACES_AT_ONCE = 200


def ceiling(chosen: Population, pipeline: pt.Transformer, measure: Measure, k: int, **options: Any) -> np.ndarray:
    """Each trace's value under the best re-ranking. `options` go to `retrieve`."""
    *earlier, last = (stage.transformer for stage in stages_of(pipeline))
    if earlier and hasattr(last, "depth_read"):  # Asked for 100, drop-seen would hide 100 documents at each step.
        options["context"] = options.get("context") or uses_trace(pipeline)
        pipeline = pt.Compose(*earlier)
    values = []
    for traces in chosen.traces.batches(10_000):
        run = retrieve(traces, {"top 100": pipeline}, max(DEPTH, k), id_column=chosen.id_column, **options)["top 100"]
        deep = Judged(traces, run, max(DEPTH, k))
        gain = measure.gain if isinstance(measure, TraceMeasure) else None
        best = _by_label(deep, k) if gain is None else _by_assignment(deep, gain, k)
        values.append(score(traces, best, [measure], k).by_trace[str(measure)])
    return np.concatenate(values)


def _by_label(deep: Judged, k: int) -> pl.DataFrame:
    """A step measure sees one search, so the highest labels go first."""
    labels = deep.hits.select("search", "rank", "label")
    run = deep.run.join(labels, on=["search", "rank"], how="left").with_columns(pl.col("label").fill_null(0))
    run = run.sort("search", "label", "rank", descending=[False, True, False])
    return run.with_columns(rank=slot("search")).filter(pl.col("rank") <= k).select(RUN.names())


def _by_assignment(deep: Judged, gain: pl.Expr, k: int) -> pl.DataFrame:
    """A trace measure counts a document once, so each must go to the one slot of the trace where the total is greatest.

    Sorting each search on its own would fill every search with the same few documents.
    """
    hits = deep.hits.filter(pl.col("label") > 0).select("search", "judgement", "label", part=pl.col("row"))
    hits = hits.with_columns(pl.col("part") // _TRACES_AT_ONCE, step=deep.searches["step"].gather(hits["search"]))
    placed = [RUN.to_frame()]
    for part in hits.partition_by("part"):
        ranks = pl.int_ranges(1, pl.len().over("search").clip(upper_bound=k) + 1, dtype=pl.UInt32)
        edges = part.with_columns(rank=ranks).explode("rank").with_columns(gain=gain)
        chosen = edges.filter(_heaviest_matching(edges))
        placed.append(chosen.select("search", "rank", docno=deep.qrels["docno"].gather(chosen["judgement"])))
    return pl.concat(placed).sort("search", "rank")


def _heaviest_matching(edges: pl.DataFrame) -> np.ndarray:
    """Which (judgement, slot) edges to keep. Each document also has a slot of its own, for not being shown."""
    documents = (edges["judgement"].rank("dense") - 1).to_numpy().astype(np.int32)
    slots = edges.select(pl.struct("search", "rank").rank("dense") - 1).to_series().to_numpy().astype(np.int32)
    # Whole numbers, as SciPy's solver can loop for ever on rounding errors; above 0, which means no edge.
    weights = np.round(edges["gain"].to_numpy() * 2**32) + 1
    graph = sparse.csr_array((weights, (documents, slots)))
    graph = sparse.hstack([graph, sparse.eye_array(graph.shape[0])], format="csr")
    matched: np.ndarray = sparse.csgraph.min_weight_full_bipartite_matching(graph, maximize=True)[1][documents] == slots
    return matched
