"""The folder that a collector, a recorder or an import writes: a journal, and ASQ's files made from it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from asq_datasets.collection.base import Collection
from asq_datasets.errors import AsqError
from asq_datasets.files.journal import Journal, open_journal, read_journal
from asq_datasets.sources.asq_files import FILES
from asq_datasets.sources.asq_writer import write_subset
from asq_datasets.sources.journal import check_agreement, is_run, journal_name, open_run, settings_in
from asq_datasets.sources.source import convert
from asq_datasets.traces.schema import FORMAT_VERSION
from asq_datasets.traces.traces import Traces

_LOCK = ".subset.lock"


@contextmanager
def writing(
    folder: Path,
    info: Mapping[str, Any],
    collection: Collection | None,
    *,
    shard: tuple[int, int] = (1, 1),
    questions: str | None = None,
    fingerprint: str | None = None,
) -> Iterator[Journal]:
    """Start or resume one shard's journal. `questions` and `fingerprint` are digests that a resume must match."""
    if folder.is_file() or (not is_run(folder) and any(any(folder.glob(f"{name}*")) for name in FILES)):
        raise AsqError(f"{folder} holds something that this would overwrite. Choose another folder.")
    settings = {
        "format_version": FORMAT_VERSION,
        "info": info,
        "questions": questions,
        "shards": shard[1],
        "local": {"collection": collection and collection.id, "model and pipeline": fingerprint},
    }
    path = folder / journal_name(*shard)
    # Of two runs that start together, the second must find the first one's settings.
    with FileLock(folder / _LOCK) as lock:
        stored = settings_in(folder)
        check_agreement(stored, settings)
        if path in stored:
            check_agreement({path: stored[path]["local"]}, settings["local"])  # type: ignore[arg-type]
        with open_journal(path, settings) as journal:
            lock.release()
            yield journal


def finished_ids(folder: Path, shard: tuple[int, int] = (1, 1)) -> list[str]:
    return [record["qid"] for record in read_journal(folder / journal_name(*shard)) if "qid" in record]


def complete(folder: Path, collection: Collection | None) -> Traces:
    """Load the folder, and bring its TSV files up to date. The last shard to end writes them last."""
    with FileLock(folder / _LOCK):
        traces = convert(open_run(folder.resolve(), collection)).traces
        write_subset(traces, folder)
    return traces
