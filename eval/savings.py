"""Caches, stopping and adaptive depth on each subset given; with none, their time and memory on a generated log."""

from collections import OrderedDict
from pathlib import Path

import generated_log
import harness

import asq_datasets as asq
from asq_datasets.behaviour.moves.labels import read_labels
from asq_datasets.behaviour.savings.caches import cache_curves
from asq_datasets.behaviour.savings.policies import depth_curve, stopping_curve
from asq_datasets.display import render_all
from asq_datasets.pipelines.catalogue import default_pipeline


def report(subset: str, semantic: list[float], labels: Path | None) -> None:
    """Logged rankings where there are some, else the default BM25's top 5."""
    traces = asq.load(subset)
    evidence = {} if traces.logged_depth or not traces.collection else {"pipeline": default_pipeline(), "k": 5}
    tables = {
        "Caches, one client": cache_curves(traces, semantic=semantic, **evidence),
        "Caches, 64 clients": cache_curves(traces, concurrency=64, **evidence),
        "Stopping": stopping_curve(traces, **evidence),
        "Depth": depth_curve(traces, labels=labels and read_labels(labels), **evidence),
    }
    notes = dict.fromkeys(note for table in tables.values() for note in table.attrs["notes"])
    print(f"## {traces.name}\n\n{render_all(tables, list(notes), 'markdown')}\n", flush=True)


def curves(path: Path) -> tuple[dict[str, float], dict[int, float]]:
    """Each curve's seconds, and the exact cache's hit rate by size."""
    traces = asq.load(path)
    runs = {curve.__name__: harness.timed(curve, traces) for curve in (cache_curves, stopping_curve, depth_curve)}
    exact = runs["cache_curves"][1].query("cache == 'exact'").dropna().set_index("size")["hit_rate"]
    return {name: seconds for name, (seconds, _) in runs.items()}, exact.to_dict()


def plain_hit_rate(path: Path, size: int) -> float:
    """One of the caches at one size, the usual way."""
    traces, cache, hits = asq.load(path), OrderedDict(), 0
    for batch in traces.batches():
        for key in batch.search_table("query", "depth").select("query", "depth").iter_rows():
            hits += key in cache
            cache[key] = None
            cache.move_to_end(key)
            if len(cache) > size:
                cache.popitem(last=False)
    return hits / traces.search_counts.sum()


def speed(work: Path, scale: float) -> None:
    rows = []
    for part in (scale / 10, scale):
        path = generated_log.log(work, part)
        requests = harness.isolated(count_requests, path).result
        ours, plain = harness.isolated(curves, path), harness.isolated(plain_hit_rate, path, 10)
        seconds, hit_rates = ours.result
        if hit_rates[10] != plain.result:
            raise SystemExit(f"Hit rates differ: {hit_rates[10]} here, {plain.result} from a plain cache.")
        totals = {"all three": ours.seconds, "GB": ours.memory, "a plain loop, one cache at one size": plain.seconds}
        rows.append({"requests": requests, **seconds, **totals})
    harness.show("Seconds on a generated log", rows)


def count_requests(path: Path) -> int:
    return int(asq.load(path).search_counts.sum())


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("subsets", nargs="*", help="config names, folders or log files")
    parser.add_argument("--semantic", nargs="+", type=float, default=[], help="cosines; needs the neural extra")
    parser.add_argument("--labels", type=Path, help="from `asq label`, for depth by intent on one subset")
    args = parser.parse_args()
    for subset in args.subsets:
        report(subset, args.semantic, args.labels)
    if not args.subsets:
        with harness.workspace(args.work) as work:
            speed(work, args.scale)


if __name__ == "__main__":
    main()
