"""Read one turn of a tag agent. Only newly generated text comes here, so tags in a prompt or a document do nothing."""

import re
from dataclasses import dataclass

from asq_datasets.agents.protocols import TagProtocol, Tags


@dataclass(frozen=True)
class Turn:
    """A search, an answer or neither. `output` is the text up to the end of the search, or else all of it."""

    output: str
    thoughts: list[str]
    query: str | None = None
    answer: str | None = None


def parse_turn(text: str, protocol: TagProtocol, *, may_search: bool = True) -> Turn:
    """The first whole answer or search decides the turn. An answer inside a finished thought is only a thought."""
    head, closed, _ = text.partition(protocol.search[1])
    if span := _first(_without_thoughts(head, protocol), protocol.answer):
        return Turn(text, _thoughts(head[: span[0]], protocol), answer=_inside(head, span, protocol.answer))
    output = head + closed
    span = _first(output, protocol.search) if may_search else None
    query = _inside(output, span, protocol.search) if span else None
    # An opening tag that was only mentioned, or never closed, runs on into other tags.
    if span and query and not any(tag in query for pair in (protocol.answer, *protocol.thoughts) for tag in pair):
        return Turn(output, _thoughts(head[: span[0]], protocol), query=query)
    return Turn(text, _thoughts(text, protocol))


def _first(text: str, tags: Tags) -> tuple[int, int] | None:
    """Where the first pair of tags starts and where its closing tag starts. Of several openings, the last counts."""
    start = text.find(tags[0])
    end = text.find(tags[1], start + len(tags[0])) if start >= 0 else -1
    return (text.rfind(tags[0], start, end), end) if end >= 0 else None


def _inside(text: str, span: tuple[int, int], tags: Tags) -> str | None:
    return text[span[0] + len(tags[0]) : span[1]].strip() or None


def _without_thoughts(text: str, protocol: TagProtocol) -> str:
    """Blanks in place of finished thoughts, so that positions stay as they were."""
    for opening, closing in protocol.thoughts:
        *finished, rest = text.split(closing)
        kept = (part.partition(opening)[0].ljust(len(part) + len(closing)) for part in finished)
        text = "".join(kept) + rest
    return text


def _thoughts(text: str, protocol: TagProtocol) -> list[str]:
    """All that was written besides the action, parted at the thought tags."""
    tags = "|".join(re.escape(tag) for pair in protocol.thoughts for tag in pair)
    return [part.strip() for part in (re.split(tags, text) if tags else [text]) if part.strip()]
