"""`import_traces`: another agent's saved output becomes a subset."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from asq_datasets.agents.folder import writing
from asq_datasets.agents.matching import docnos_of
from asq_datasets.agents.protocols import TagProtocol, protocol_of
from asq_datasets.agents.questions import Known
from asq_datasets.agents.saved import BROWSECOMP, Reader
from asq_datasets.agents.tool_calls import decoded
from asq_datasets.agents.trace import Trace
from asq_datasets.collection.catalogue import CollectionLike, open_collection
from asq_datasets.errors import AsqError
from asq_datasets.files import records
from asq_datasets.files.cache import StrPath, new_output
from asq_datasets.files.tables import read_json, read_json_lines, read_lines
from asq_datasets.sources.asq_writer import write_subset
from asq_datasets.sources.journal import open_run
from asq_datasets.sources.source import convert
from asq_datasets.traces.traces import Traces

UNKNOWN_DOCUMENTS = "documents of a search are unknown"


def import_traces(
    path: StrPath,
    *,
    out: StrPath,
    collection: CollectionLike | None = None,
    agent: TagProtocol | str | None = None,
    field: str | None = None,
    tool: str | None = None,
    rankings: bool = True,
) -> Traces:
    """Read tagged transcripts, OpenAI-style messages or BrowseComp-Plus runs, and write the new folder `out`.

    Args:
        path: A JSON Lines or JSON file, or a folder of them.
        collection: Gives ids to questions and documents that come as text alone, and judges the traces.
        agent: Whose tags the transcripts use. By default it is told from the tags.
        field: The field with the transcript or the messages, if it has no usual name.
        tool: The name of the search tool. By default, any with `search` or `retriev` in it.
        rankings: With False, only queries, thoughts and answers are kept.
    """
    opened = None if collection is None else open_collection(collection)
    protocol = None if agent is None else protocol_of(agent)
    reader = Reader(Known(opened), protocol if isinstance(protocol, TagProtocol) else None, field, tool)
    folder = Path(out).expanduser()
    with new_output(folder) as scratch:
        for file, line, record in tqdm(_records(Path(path).expanduser()), unit="trace", delay=1):
            reader.add(record, file, line)
        reader.check(Path(path))
        traces = list(reader.traces.values())
        if rankings and reader.shown and opened and opened.has_documents:
            reader.give_docnos(docnos_of(list(reader.passages), opened.corpus()), opened.id)
        ranked = _settle_rankings(traces, rankings)
        info: dict[str, Any] = {
            "collected": {**({"agent": protocol.name} if protocol else {}), "imported": reader.form}
        }
        info |= {"counts": reader.counts} | ({"republish": False} if reader.form == BROWSECOMP else {})
        with writing(scratch, info, opened) as journal:
            for trace in traces:
                journal.append(trace.record(ranked=ranked))
        write_subset(convert(open_run(scratch, opened)).traces, scratch)
    return convert(open_run(folder.resolve(), opened)).traces


def _records(path: Path) -> Iterator[tuple[Path, int, Any]]:
    """Each record with its file and line; in a JSON list, its place there stands for the line."""
    for file in sorted(filter(records.is_json_lines, path.glob("[!.]*"))) if path.is_dir() else [path]:
        if not file.name.removesuffix(".gz").lower().endswith(".json") or _has_whole_lines(file):
            yield from ((file, line, record) for line, record in read_json_lines(file))
        else:
            whole = read_json(file)
            yield from ((file, n, record) for n, record in enumerate(whole if type(whole) is list else [whole], 1))


def _has_whole_lines(file: Path) -> bool:
    with contextlib.suppress(AsqError):  # A JSON list on one line may be longer than a line may be.
        return type(decoded(next(read_lines(file), (0, "{}"))[1])) is dict
    return False


def _settle_rankings(traces: list[Trace], wanted: bool) -> bool:
    """Whether the subset has rankings. If so, a trace that lacks one is flagged, since it would score too low."""
    ranked = wanted and any(frame.docnos for trace in traces for frame in trace.frames)
    for trace in traces:
        if not ranked:
            for frame in trace.frames:
                frame.docnos = None
        elif any(frame.query is not None and frame.docnos is None for frame in trace.frames):
            trace.flags.append(UNKNOWN_DOCUMENTS)
    return ranked
