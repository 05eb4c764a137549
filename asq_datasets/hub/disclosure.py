"""What may leave this machine with a subset: an allow-list for its description, and checks on its rows."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from asq_datasets.collection.base import Collection
from asq_datasets.collection.catalogue import RELEASED, open_collection
from asq_datasets.collection.irds import IrDataset
from asq_datasets.errors import AsqError
from asq_datasets.files.repository import REPOSITORY_ID
from asq_datasets.sources import log, release
from asq_datasets.traces.schema import FRAME, SCHEMA, frame_lists
from asq_datasets.traces.traces import Traces

_COLLECTED = (
    "agent", "model", "backend", "prompt_sha256", "chat_template", "pipeline", "k", "temperature", "max_tokens",
    "max_turns", "seed", "context",
)  # fmt: skip
_KEPT = ("log", "made_up", "document_chars", "document_titles", "republish", "counts", "license", "thoughts_withheld")
_PLACE = re.compile(r"""[^\s'"()\[\]{},=<>|]*[/\\][^\s'"()\[\]{},<>|]*""")
_HUB_TOKEN = r"\bhf_[A-Za-z0-9]{30,}"


def public_collection(traces: Traces) -> str | None:
    """The collection's id, if it means the same on another machine."""
    collection = traces.collection
    if isinstance(collection, IrDataset) or (collection and collection.id in ("sample", "researchy")):
        return collection.id
    return None


def public_info(traces: Traces) -> dict[str, Any]:
    """The parts of `traces.info` that are stored, and what the collection would have told a later reader."""
    info, collections = traces.info, _collections(traces)
    public = {name: info[name] for name in _KEPT if name in info}
    public["origin"] = _origin(traces)
    public["licensed"] = bool(info.get("licensed") or any(c.licensed for c in collections) or _shows_clueweb(traces))
    public["held_out"] = bool(info.get("held_out") or any(c.held_out for c in collections))
    if folder := info.get("folder"):
        public["folder"] = folder
    if collected := info.get("collected"):
        public["collected"] = {name: _without_places(collected[name]) for name in _COLLECTED if name in collected}
        # Of the user's own request fields, numbers such as top_p can hide no key.
        if extra := {name: n for name, n in collected.get("extra", {}).items() if isinstance(n, int | float)}:
            public["collected"]["extra"] = extra
    return public


def _collections(traces: Traces) -> list[Collection]:
    """The one in use and, for a folder in ASQ's layout, the one that the agent read, whatever now stands in for it."""
    folder = traces.info.get("folder") or ""
    released = [open_collection(id) for name, (_, id) in RELEASED.items() if folder.startswith(f"traces/{name}/")]
    return [*filter(None, [traces.collection]), *released]


def _shows_clueweb(traces: Traces) -> bool:
    """ClueWeb's ids give it away also where the documents came from a folder or a search service."""
    found = (batch.frame_table("docnos")["docnos"].explode().str.starts_with("clueweb") for batch in traces.batches())
    return any(docnos.any() for docnos in found)


def without_thoughts(traces: Traces) -> Traces:
    def frames(chunk: pa.Array) -> pa.Array:
        flat = chunk.flatten()
        fields = {field.name: flat.field(field.name) for field in FRAME if field.name != "thoughts"}
        return frame_lists(chunk.value_lengths().to_numpy(), fields)

    field = SCHEMA.field("frames")
    column = pa.chunked_array(map(frames, traces.table["frames"].chunks), field.type)
    table = traces.table.set_column(SCHEMA.names.index("frames"), field, column)
    return replace(traces, table=table, info={**traces.info, "thoughts_withheld": True})


def check_rows(traces: Traces, token: str | None) -> None:
    """Refuse rows that hold a secret, or whose ids and labels hold a path on this machine.

    Paths are not looked for in free text, where an agent may well ask about /home/ or /root/.
    """
    secret = "|".join([_HUB_TOKEN, *map(pl.escape_regex, _secrets(token))])
    folders = {f"{folder}{os.sep}" for folder in (Path.home(), Path.cwd()) if folder.name}
    local = "|".join([secret, *(rf"(?:^|\W){pl.escape_regex(folder)}" for folder in folders)])
    for batch in traces.batches():
        rows = batch.columns(*(name for name in SCHEMA.names if name not in ("frames", "qrels")))
        for table in (rows, batch.frame_table("query", "docnos", "thoughts"), batch.qrels_table().drop("label")):
            for name in table.columns[1:]:
                is_text = name in ("query", "answer", "thoughts", "gold_answers")
                cells = table.select("row", name)
                cells = cells.explode(name) if table[name].dtype == pl.List else cells
                if len(found := cells.filter(pl.col(name).str.contains(secret if is_text else local))):
                    what = "a token or key" if re.search(secret, found[name][0]) else "a path on this machine"
                    trace = "A trace" if name == "qid" else f"Trace {rows['qid'][found['row'][0]]!r}"
                    raise AsqError(
                        f"{trace} of {traces.name} has {what} in {name!r}, so nothing was uploaded. "
                        "Mend that trace, or leave it out with traces.where(...) and asq.push."
                    )
    if re.search(local, json.dumps(public_info(traces))):
        raise AsqError(f"The settings of {traces.name} hold a key or a local path, so nothing was uploaded.")


def _secrets(token: str | None) -> list[str]:
    named = (value for name, value in os.environ.items() if re.search(r"(KEY|TOKEN|SECRET|PASSWORD)$", name))
    # Local servers take stand-ins such as EMPTY, which would match ordinary text.
    return [value.strip() for value in (token or "", *named) if len(value.strip()) >= 16]


def _origin(traces: Traces) -> dict[str, str]:
    """The release that the rows belong to, and the Hub repository that they were read from, where either is known."""
    info = traces.info
    origin = {"repository": info["source"], "revision": info["revision"]} if info.get("revision") else {}
    if "origin" in info:  # It was decided when the config was first stored.
        return dict(info["origin"]) or origin
    if info.get("made_up") and info.get("source") == "sample":
        return {"release": "sample"}
    if traces.is_log and traces.name == "drgym" and _is_drgym(info):
        return {"release": "drgym", **origin}
    if _is_asq(info):
        return {"release": "asq", **origin}
    return origin


def _is_drgym(info: Mapping[str, Any]) -> bool:
    if info.get("revision"):
        return bool(info["source"] == log.HUB_REPOSITORY)
    return "source" in info and any(Path(info["source"]).rglob(f"{log.RELEASED_FILE}*"))


def _is_asq(info: Mapping[str, Any]) -> bool:
    if info.get("revision"):
        return bool(info["source"] == release.HUB_REPOSITORY)
    if "collected" in info or not info.get("folder"):
        return False
    _, dataset, retriever, agent = info["folder"].split("/", 3)
    return dataset in RELEASED and retriever in release.RETRIEVERS and agent in release.AGENTS


def _without_places(value: Any) -> Any:
    """Paths are cut to their last part and URLs dropped. `owner/name` stays, unless it is a file or folder here."""

    def shorten(match: re.Match[str]) -> str:
        place = match[0]
        if "://" in place:
            return "(URL)"
        if re.fullmatch(REPOSITORY_ID, place) and not Path(place).exists():
            return place
        return re.split(r"[/\\]", place.rstrip("/\\"))[-1]

    if isinstance(value, Mapping):
        return {name: _without_places(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_places, value))
    if isinstance(value, str) and re.match(r"[/~]|[A-Za-z]:\\", value):  # A whole path may hold spaces.
        return re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    return _PLACE.sub(shorten, value) if isinstance(value, str) else value
