"""Intents and moves, whoever gave them, and the file that `asq label` keeps them in."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from asq_datasets.errors import AsqError
from asq_datasets.files.cache import StrPath
from asq_datasets.files.journal import read_journal

INTENTS = ("Declarative", "Procedural", "Reasoning")
MOVES = ("Specialization", "Generalization", "Exploration", "Repetition")
FORMAT = {"format": "asq-labels", "version": 1}

_RECORD = pl.Schema({"trace": pl.String, "step": pl.UInt32, "label": pl.String})


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """`intents` has `trace` and `intent`; `moves` has `trace`, `step` and `move`, the move that arrives at that step.

    Labels are strings and steps are UInt32. What is unlabelled has no row. `labeller` says who labelled, for reports.
    """

    labeller: str
    intents: pl.DataFrame
    moves: pl.DataFrame

    def __repr__(self) -> str:
        return f"Labels({self.labeller!r}: {len(self.intents):,} intents, {len(self.moves):,} moves)"


def read_labels(path: StrPath) -> Labels:
    """The labels in a file from `asq label`, finished or not."""
    model, replies = read_replies(Path(path).expanduser())
    labelled = replies.drop_nulls("label").sort("trace", "step")
    return Labels(
        f"model-labelled ({model})",
        labelled.filter(pl.col("step").is_null()).select("trace", intent="label"),
        labelled.filter(pl.col("step").is_not_null()).select("trace", "step", move="label"),
    )


def read_replies(path: Path) -> tuple[str, pl.DataFrame]:
    """The model, and a row per reply: `trace`, `step` (null for an intent) and `label` (null if it was unusable)."""
    if not path.is_file():
        raise AsqError(f"{path} is not a file. Give the file that `asq label --out` wrote.")
    records = read_journal(path)
    try:
        settings = dict(next(records))
    except (StopIteration, ValueError, TypeError):
        settings = {}
    if settings.get("format") != FORMAT["format"]:
        raise AsqError(f"{path} is not a labels file. Give the file that `asq label --out` wrote.")
    if settings.get("version") != FORMAT["version"]:
        raise AsqError(f"{path} has version {settings.get('version')!r} of the labels format. Upgrade asq-datasets.")
    rows = (_row(record, path, line) for line, record in enumerate(records, start=2))
    parts = [_RECORD.to_frame()]
    while batch := list(islice(rows, 100_000)):
        parts.append(pl.DataFrame(batch, _RECORD, orient="row"))
    return settings["model"], pl.concat(parts).unique(["trace", "step"], keep="last", maintain_order=True)


def _row(record: object, path: Path, line: int) -> tuple[str, int | None, str | None]:
    match record:
        case {"trace": str(trace), "step": None, "label": label} if label is None or label in INTENTS:
            return trace, None, label
        case {"trace": str(trace), "step": int(step), "label": label} if 1 < step < 2**32 and label in (None, *MOVES):
            return trace, step, label
    raise AsqError(f"{path}, line {line}: {record!r:.100} is not an intent or a move. Mend or remove that line.")
