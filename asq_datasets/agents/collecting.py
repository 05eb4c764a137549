"""`collect`: an agent, a pipeline and questions give a subset."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from tqdm import tqdm

from asq_datasets.agents.agent import Agent
from asq_datasets.agents.folder import complete, finished_ids, writing
from asq_datasets.agents.protocols import AgentProtocol
from asq_datasets.agents.questions import Questions, questions_of
from asq_datasets.agents.trace import Trace
from asq_datasets.errors import AsqError, at_least_one
from asq_datasets.files.cache import StrPath
from asq_datasets.traces.traces import Traces


def collect(
    agent: Agent | AgentProtocol | str,
    *,
    out: StrPath,
    questions: Questions | None = None,
    split: str = "all",
    limit: int | None = None,
    shard: str | None = None,
    **settings: Any,
) -> Traces:
    """Run an agent on questions, and write its traces to the folder `out`. The same call resumes an unfinished run.

    Args:
        agent: An `Agent`; or a name or protocol, with the `Agent`'s `settings` (`model`, `endpoint`, `pipeline`...).
        questions: A file, a frame with `qid` and `query`, or a dict. By default, the collection's.
        limit: A reproducible sample of this many questions. A later call may raise it.
        shard: `i/n`, to do one of `n` parts of the run.
    """
    at_least_one(limit=limit)
    folder, part = Path(out).expanduser(), _shard(shard)
    if not isinstance(agent, Agent):
        agent = Agent(agent, **settings)
    elif settings:
        raise AsqError(f"The Agent has its settings already, so {', '.join(settings)} cannot be given here.")
    asked = questions_of(questions, agent.documents)
    chosen = _chosen(asked, split, limit, part)
    digests = {"questions": _digest(asked), "fingerprint": agent.fingerprint}
    with writing(folder, agent.info, agent.documents, shard=part, **digests) as journal:
        done = pl.Series(finished_ids(folder, part), dtype=pl.String)
        todo = chosen.filter(~pl.col("qid").is_in(done.implode()))
        journal.append({"planned": len(done) + len(todo)})
        with tqdm(total=len(chosen), initial=len(chosen) - len(todo), unit="trace", smoothing=0, delay=1) as bar:

            def finished(trace: Trace) -> None:
                journal.append(trace.record())
                bar.update()

            traces = (Trace(qid, query, gold_answers=gold) for qid, query, gold in todo.iter_rows())
            faults = agent.run(traces, finished) if len(todo) else []
    if faults:
        raise AsqError(
            f"{len(faults):,} of {len(chosen):,} questions failed through no fault of the agent, and are not in "
            f"{folder}. Run the same command to try them again. The last: {faults[-1]}"
        )
    return complete(folder, agent.documents)


def _shard(text: str | None) -> tuple[int, int]:
    """Some count shards from 0 and some from 1. Taking 0/n for n/n lets either way cover a run."""
    match = re.fullmatch(r"(\d+)/(\d+)", "1/1" if text is None else str(text).strip())
    if not match or not int(match[1]) <= int(match[2]) > 0:
        raise AsqError(f"The shard {text!r} should be i/n, with i from 1 to n: 2/4, say.")
    return int(match[1]) or int(match[2]), int(match[2])


def _chosen(asked: pl.DataFrame, split: str, limit: int | None, shard: tuple[int, int]) -> pl.DataFrame:
    """Chosen by id alone, as traces are, so that every machine and every larger limit agrees."""
    ids = Traces(asked.select("qid").to_arrow(), "the questions").split(split)
    qids = pl.Series((ids.sample(limit) if limit else ids).table["qid"])
    if qids.is_empty():
        raise AsqError(f"None of the {len(asked):,} questions is in the split {split}.")
    mine = asked["qid"].rank("ordinal").to_numpy().astype(np.int64) % shard[1] == shard[0] - 1
    return asked.filter(mine).filter(pl.col("qid").is_in(qids.implode()))


def _digest(asked: pl.DataFrame) -> str:
    return hashlib.sha256(asked.select("qid", "query").sort("qid").write_ndjson().encode()).hexdigest()[:24]
