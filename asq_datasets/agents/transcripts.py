"""Read a tag agent's whole output, with the documents that it was handed."""

import re
from collections.abc import Iterator

from asq_datasets.agents.protocols import AUTOREFINE, AUTOREFINE_ASQ, R1_SEARCHER, TagProtocol
from asq_datasets.agents.trace import NO_ANSWER, Trace
from asq_datasets.agents.turns import parse_turn

Passage = tuple[str, str]
"""A title, which may be empty, and a text."""

_KNOWN = (AUTOREFINE_ASQ, AUTOREFINE, R1_SEARCHER)
_ASSISTANT = "<|im_start|>assistant"
_ASKING = re.compile(r"(?:Question|User): *")
_REPLYING = re.compile(r"\??\s*(?:Assistant:|assistant\n)?")
_END_OF_TEXT = re.compile(r"<\|im_end\|>|<\|endoftext\|>")
_TITLE_AND_TEXT = re.compile(r"Title: (.*?) Text: (.*)", re.DOTALL)


def protocol_in(text: str) -> TagProtocol:
    """The first documents tell the known agents apart, as far as reading them needs."""
    starts = {found.start(): protocol for protocol in _KNOWN if (found := _handed(protocol).search(text))}
    if starts:
        return starts[min(starts)]
    return R1_SEARCHER if R1_SEARCHER.search[0] in text else AUTOREFINE_ASQ


def without_prompt(text: str, question: str | None, protocol: TagProtocol | None) -> str:
    """Some tools save the prompt too, whose examples would read as a search and an answer.

    A model may also repeat the question after its answer. Only a prompt names the documents' tag without using it.
    """
    if _ASSISTANT in text:
        return _END_OF_TEXT.sub("", text.partition(_ASSISTANT)[2])
    asked = question.strip().removesuffix("?") if question else None
    if mark := next((m for m in _ASKING.finditer(text) if text.startswith(asked or "", m.end())), None):
        head, rest = text[: mark.start()], text[mark.end() :]
        if any(p.documents[0] in head and not _handed(p).search(head) for p in ([protocol] if protocol else _KNOWN)):
            text = _REPLYING.sub("", rest.removeprefix(asked) if asked else rest.partition("\n")[2], count=1)
    return _END_OF_TEXT.sub("", text)


def read_transcript(trace: Trace, text: str, protocol: TagProtocol) -> list[list[Passage] | None]:
    """Fill in the trace, and return each search's passages: None where the text ends among them.

    A search counts only if documents follow it.
    """
    search_end, handed = protocol.search[1], _handed(protocol)
    found: list[list[Passage] | None] = []
    while start := handed.search(text):
        # The last query before the documents is the one that they answer.
        *earlier, written = text[: start.start()].split(search_end)
        turn = parse_turn(written + search_end, protocol)
        if turn.answer:
            text = text[: start.start()]
            break
        block, closed, text = text[start.end() :].partition(protocol.documents[1])
        thoughts = parse_turn(search_end.join([*earlier, ""]), protocol, may_search=False).thoughts + turn.thoughts
        if turn.query:
            trace.add_searches([turn.query], thoughts)
            found.append([_passage(line) for line in _lines(block, protocol)] if closed else None)
        else:
            trace.end(NO_ANSWER, thoughts)
    last = parse_turn(text, protocol, may_search=False)
    answer = last.answer or parse_turn(text.rpartition(search_end)[2], protocol, may_search=False).answer
    trace.end(NO_ANSWER, last.thoughts, answer)
    return found


def unanswered_searches(trace: Trace, protocol: TagProtocol) -> list[str]:
    """A tag for each search that no documents followed, and that was therefore kept as a thought."""
    opening, closing = protocol.search
    return [opening] * sum(thought.count(closing) for frame in trace.frames for thought in frame.thoughts)


def _handed(protocol: TagProtocol) -> re.Pattern[str]:
    return re.compile(rf"{re.escape(protocol.search[1])}\s*{re.escape(protocol.documents[0])}")


def _lines(block: str, protocol: TagProtocol) -> Iterator[str]:
    """A document may span lines, so the next one starts only at its own number."""
    number = re.match(r".*?\{rank\}[^\w\s{]*", protocol.line)
    prefix, suffix = map(re.escape, number[0].split("{rank}")) if number else ("", "")
    start, rank = None, 1
    for mark in re.finditer(rf"(?m)^\s*?{prefix}(\d+)(?:{suffix}|(?=\(Title: ))", block):
        if int(mark[1]) == rank:
            if start is not None:
                yield block[start : mark.start()]
            start, rank = mark.end(), rank + 1
    if start is not None:
        yield block[start:]
    elif block.strip() not in ("", protocol.no_lines):
        yield block


def _passage(line: str) -> Passage:
    line = line.strip()
    if titled := _TITLE_AND_TEXT.match(line.removeprefix('"')):  # R1-Searcher's corpus, some of it CSV-quoted
        return titled[1], titled[2]
    if line.startswith("(Title: "):
        depth = 0
        for mark in re.finditer(r"[()]", line):  # Titles hold brackets too.
            depth += 1 if mark[0] == "(" else -1
            if not depth:
                return line[len("(Title: ") : mark.start()], line[mark.end() :]
    return "", line
