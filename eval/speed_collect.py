"""How full `asq.collect` keeps a model server, against a one-at-a-time loop and lock-step batches; and its memory.

The server is a scripted one with 64 slots and uneven latency, in a process of its own. For `real` it is llama.cpp with
SmolLM2-135M-Instruct (see tests/real_server.py).
"""

import multiprocessing
import random
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import harness
import openai
import pandas as pd
import requests

import asq_datasets as asq
from asq_datasets.agents.protocols import Document
from asq_datasets.agents.turns import parse_turn

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS))

from model_server import ModelServer, Reply, Request  # noqa: E402
from real_server import real_server  # noqa: E402

PROMPT = TESTS / "agents" / "two_examples.txt"
SCRIPTED = asq.TagProtocol(name="timed", prompt=PROMPT.read_text(), chat=False)
REAL = replace(SCRIPTED, temperature=0.0, max_tokens=48, max_turns=4)
SLOTS, REAL_SLOTS, MEDIAN_SECONDS = 64, 8, 0.4


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=("scripted", "memory", "real"))
    args = parser.parse_args()

    def scaled(*counts: int) -> list[int]:
        return [max(2, round(count * args.scale)) for count in counts]

    with harness.workspace(args.work) as work:
        asq.pipeline("tantivy", "sample").search("so that nobody is timed while the index is built")
        if args.part == "real":
            with real_server(slots=REAL_SLOTS, context=1024, threads=2) as (url, model), polled(url) as busy:
                race(work, url, model, REAL, REAL_SLOTS, scaled(64, 64, 64), busy)
        elif args.part == "scripted":
            with scripted(MEDIAN_SECONDS) as (url, busy):
                race(work, url, "m", SCRIPTED, SLOTS, scaled(10_000, 1_024, 100), busy)
        else:
            with scripted(0.0) as (url, _):
                harness.show("Memory of asq collect", [memory(work, url, n) for n in scaled(10_000, 100_000)])


def race(
    work: Path,
    url: str,
    model: str,
    agent: asq.TagProtocol,
    slots: int,
    counts: list[int],
    busy: Callable[[], float],
) -> None:
    """Times include starting, the last slow traces and, for `collect`, writing the subset."""
    settings = {"model": model, "endpoint": url, "collection": "sample", "pipeline": "tantivy"}

    def ours(asked: dict[str, str]) -> int:
        traces = asq.collect(agent, questions=asked, out=mkdtemp(dir=work), concurrency=2 * slots, **settings)
        return int(traces.search_counts.sum())

    ways = [
        ("asq.collect", counts[0], ours),
        *(
            (f"lock-step batches of {size}", counts[1], lambda asked, n=size: lock_step(asked, url, model, agent, n))
            for size in (slots, 2 * slots)
        ),
        ("one at a time", counts[2], lambda asked: lock_step(asked, url, model, agent, 1)),
    ]
    rows: list[dict[str, Any]] = []
    for name, count, way in ways:
        before = busy()
        seconds, searches = harness.timed(way, questions(count))
        row = {"way": name, "traces": count, "searches": searches, "s": seconds, "traces/s": count / seconds}
        row["collect is faster by"] = (rows[0] if rows else row)["traces/s"] / row["traces/s"]
        rows.append(row | {"slots busy, %": 100 * (busy() - before) / (slots * seconds)})
    harness.show(f"Collecting from a server with {slots} slots", rows)


def lock_step(asked: dict[str, str], url: str, model: str, agent: asq.TagProtocol, size: int) -> int:
    """The usual loop: a turn for every trace of a batch, then their searches together. Returns how many it made."""
    client, bm25 = openai.OpenAI(base_url=url, api_key="none"), asq.pipeline("tantivy", "sample", depth=agent.k)
    documents = {row[0]: Document(*row) for batch in asq.load("sample").collection.documents() for row in batch.rows()}
    sampling = {"model": model, "temperature": agent.temperature, "max_tokens": agent.max_tokens}

    def turn(text: str) -> Any:
        body = {"prompt": text, "stop": [agent.search[1]], **sampling}
        choice = client.post("/completions", body=body, cast_to=object)["choices"][0]
        return parse_turn(choice["text"] + agent.search[1], agent, may_search=choice["finish_reason"] == "stop")

    prompts, searches = [str(agent.prompt).replace("{question}", question) for question in asked.values()], 0
    with ThreadPoolExecutor(size) as pool:
        for start in range(0, len(prompts), size):
            texts = prompts[start : start + size]
            for turns_left in reversed(range(agent.max_turns)):
                going = [(text, made) for text, made in zip(texts, pool.map(turn, texts), strict=True) if made.query]
                if not going or not turns_left:
                    break
                results = bm25(pd.DataFrame([{"qid": str(n), "query": t.query} for n, (_, t) in enumerate(going)]))
                found = results.groupby("qid")["docno"].agg(list)
                texts = [
                    text + agent.continuation(made.output, [documents[docno] for docno in found.get(str(n), [])])
                    for n, (text, made) in enumerate(going)
                ]
                searches += len(going)
    return searches


def memory(work: Path, url: str, count: int) -> dict[str, Any]:
    file = work / "questions.tsv"
    pd.Series(questions(count), name="query").rename_axis("qid").to_csv(file, sep="\t")
    run = harness.command(
        *("collect", "--agent", "search-r1", "--model", "m", "--endpoint", url, "--raw-prompt", PROMPT),
        *("--collection", "sample", "--pipeline", "tantivy", "--questions", file, "--out", mkdtemp(dir=work)),
    )
    return {"questions": count, "s": run.seconds, "peak GB": run.memory}


def questions(count: int) -> dict[str, str]:
    texts = asq.load("sample").table["query"].to_pylist()
    return {f"n{n}": f"({n}) {texts[n % len(texts)]}" for n in range(count)}


@contextmanager
def polled(url: str) -> Iterator[Callable[[], float]]:
    """A function that gives the slot-seconds that llama.cpp has used so far, by asking it five times a second."""
    used, done = [0.0], threading.Event()

    def poll() -> None:
        last = time.perf_counter()
        while not done.wait(0.2):
            slots, now = requests.get(url.removesuffix("v1") + "slots", timeout=600).json(), time.perf_counter()
            used[0] += (now - last) * sum(slot["is_processing"] for slot in slots)
            last = now

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield lambda: used[0]
        finally:
            done.set()
            polling.result()


@contextmanager
def scripted(median: float) -> Iterator[tuple[str, Callable[[], float]]]:
    """The server's URL, and a function that gives the slot-seconds used so far."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, median), daemon=True)
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(None) or ours.recv()
    finally:
        process.kill()


def _serve(pipe: Connection, median: float) -> None:
    def script(request: Request) -> Reply:
        """Log-normal latency, and an even chance of one more search, by the prompt alone: the same for every way."""
        draw = random.Random(zlib.crc32(request.prompt.encode()))
        words = request.prompt.rpartition("Question: ")[2].split()
        thought, query = " ".join(draw.choices(words[:12], k=60)), " ".join(draw.choices(words[:12], k=4))
        action = f"<search>{query}</search>" if draw.random() < 0.5 else "<answer>yes</answer>"
        return Reply(f"<think>{thought}</think>{action}", delay=median * draw.lognormvariate(0, 0.6))

    with ModelServer(script, slots=SLOTS) as server:
        server.requests = deque(maxlen=0)
        pipe.send(server.url)
        while pipe.recv() is None:
            pipe.send(server.busy)


if __name__ == "__main__":
    main()
