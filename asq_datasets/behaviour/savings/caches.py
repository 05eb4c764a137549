"""Result caches in front of the retriever: how often they hit, and what evidence the agent then misses."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import polars as pl

from asq_datasets.behaviour.batching import over_batches
from asq_datasets.behaviour.embedding import ENCODER, Encoder, embed
from asq_datasets.behaviour.savings.keywords import keywords, normal_searches
from asq_datasets.behaviour.savings.losses import Evidence, curve, searching
from asq_datasets.behaviour.savings.lru import NEVER, Reuse, nearest_sources
from asq_datasets.errors import AsqError, at_least_one
from asq_datasets.traces.traces import Traces

if TYPE_CHECKING:
    from asq_datasets.pipelines.catalogue import PipelineLike

CACHES = ("exact", "terms", "keywords")
MAX_SEMANTIC = 300_000
_MAX_NEIGHBOURS = 100_000_000


def cache_curves(
    traces: Traces,
    *,
    pipeline: "PipelineLike | None" = None,
    k: int | None = None,
    sizes: Sequence[int | None] | None = None,
    concurrency: int = 1,
    semantic: Sequence[float] = (),
    encoder: Encoder = ENCODER,
) -> pd.DataFrame:
    """A row for each least-recently-used cache and size: its `hit_rate`, and the evidence lost where that is known.

    `exact` is keyed by the query as written, `terms` by its term sequence, and `keywords` by its terms in any order,
    stop words aside. A logged depth is part of every key. A hit is `within_trace` if the same trace has used that key
    before, else `across_traces`.

    Args:
        pipeline: Take the evidence from a replay, cut to `k`, in place of the logged rankings.
        sizes: Entries held, with None for no limit. By default the powers of ten, and no limit.
        concurrency: Traces are dealt in their stored order to this many clients, which search in turn.
        semantic: For each cosine, a cache that answers with the nearest stored query if it is at least that close.
    """
    at_least_one(concurrency=concurrency)
    traces = searching(traces)
    count = int(traces.search_counts.sum())
    sizes = [*(10**power for power in range(len(str(count - 1)))), None] if sizes is None else sizes
    for size in sizes:
        at_least_one(size=size)
    _check_semantic(semantic, count)
    evidence, order = Evidence.of(traces, pipeline, k), _arrivals(traces, concurrency)

    def point(cache: str, size: int | None, hits: np.ndarray, own: np.ndarray, sources: Any) -> dict[str, Any]:
        """The arrays are in order of arrival."""
        total, within = np.count_nonzero(hits), np.count_nonzero(hits & own)
        rates = {"hit_rate": total / count, "within_trace": within / count, "across_traces": (total - within) / count}
        if evidence is not None:
            served = np.empty(count, np.int64)
            served[order] = order[sources]
            rates |= evidence.lost(evidence.served_from(served))
        return {"cache": cache, "size": size, **rates}

    points = []
    keys = pl.concat(over_batches(traces, lambda batch, _: _keys(batch)))
    for cache in CACHES:
        own = keys.drop_in_place(f"own {cache}").to_numpy()[order]
        reuse = Reuse.of(keys.drop_in_place(cache).to_numpy()[order])
        for size in sizes:
            hits = reuse.distance < min(size or NEVER, NEVER)
            points.append(point(cache, size, hits, own, evidence and reuse.sources(hits)))
    if len(semantic):
        searches = traces.search_table("query", "depth")[order]
        for threshold, items, neighbours in _neighbours(searches, semantic, encoder):
            for size in sizes:
                sources = nearest_sources(items, neighbours, size)
                own = ~searches.select(pl.struct("row", entry=items[sources]).is_first_distinct()).to_series()
                points.append(
                    point(f"semantic {threshold:g}", size, sources != np.arange(count), own.to_numpy(), sources)
                )
    clients = "one after another" if concurrency == 1 else f"dealt to {concurrency:,} clients that search in turn"
    assumed = (
        f"No order of arrival is logged: the {len(traces):,} traces are taken in stored order, {clients}. "
        f"Caches start empty, and rates are shares of all {count:,} searches."
    )
    return curve(points, "size", evidence, assumed)


def _arrivals(traces: Traces, concurrency: int) -> np.ndarray:
    """The positions of the searches, in order of arrival."""
    counts = traces.search_counts
    if concurrency == 1:
        return np.arange(counts.sum(), dtype=np.int32)
    clients = min(concurrency, len(counts))
    dealt = np.pad(counts, (0, -len(counts) % clients)).reshape(-1, clients)
    first_turns = (dealt.cumsum(axis=0) - dealt).ravel()[: len(counts)]
    turns = np.repeat(first_turns - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return np.argsort(turns * clients + np.repeat(np.arange(len(counts)) % clients, counts)).astype(np.int32)


def _keys(traces: Traces) -> pl.DataFrame:
    """For each search and cache: a 64-bit hash of the key, and whether the trace has used that key before."""
    searches = normal_searches(traces, "depth")
    owners, hashes = keywords(searches["text"])
    bags = np.zeros(len(searches), np.uint64)
    np.add.at(bags, owners, hashes)
    terms, bag = pl.col("text").hash(), pl.lit(pl.Series(bags))
    texts = {"exact": pl.col("query").hash(), "terms": terms, "keywords": pl.when(bag != 0).then(bag).otherwise(terms)}
    keys = searches.select("row", **{name: key ^ pl.col("depth").hash(1) for name, key in texts.items()})
    own = {f"own {name}": ~(pl.col(name) ^ pl.col("row").hash(2)).is_first_distinct() for name in CACHES}
    return keys.select(*CACHES, **own)


def _check_semantic(thresholds: Sequence[float], count: int) -> None:
    for threshold in thresholds:
        if not 0 < threshold <= 1:
            raise AsqError(f"A semantic cache's threshold is a cosine above 0 and at most 1, not {threshold}.")
    if len(thresholds) and count > MAX_SEMANTIC:
        raise AsqError(
            f"The semantic cache compares every pair of queries, so it takes at most {MAX_SEMANTIC:,} searches, not "
            f"{count:,}. Use a sample: traces.sample(N), or --limit N."
        )


def _neighbours(
    searches: pl.DataFrame, thresholds: Sequence[float], encoder: Encoder
) -> Iterator[tuple[float, np.ndarray, list[np.ndarray]]]:
    """For each threshold: each search's item (a query at a depth), and each item's neighbours, nearest first."""
    distinct = searches.select("query", "depth").unique(maintain_order=True).with_row_index("item")
    items = searches.join(distinct, on=["query", "depth"], nulls_equal=True, maintain_order="left")["item"].to_numpy()
    vectors, depths = embed(distinct["query"].to_list(), encoder), distinct["depth"].fill_null(-1).to_numpy()
    near, cosines, total = [], [], 0
    for start in range(0, len(vectors), 256):
        for item, row in enumerate(vectors[start : start + 256] @ vectors.T, start):
            row[item] = 2  # A stored copy of the query itself comes first, whatever the rounding.
            close = np.flatnonzero(row >= min(thresholds) - 1e-6).astype(np.int32)
            close = close[depths[close] == depths[item]]
            near.append(close[np.argsort(-row[close], kind="stable")])
            cosines.append(row[near[-1]])
            total += len(close)
        if total > _MAX_NEIGHBOURS:
            raise AsqError(f"Too many queries are within a cosine of {min(thresholds)}. Raise it, or use a sample.")
    for threshold in thresholds:
        yield threshold, items, [close[cosine >= threshold - 1e-6] for close, cosine in zip(near, cosines, strict=True)]
