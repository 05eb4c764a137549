"""Read a tag agent's whole output, with the documents that it was handed."""

import re
from collections.abc import Iterator

from asq_datasets.agents.protocols import AUTOREFINE, AUTOREFINE_ASQ, R1_SEARCHER, TagProtocol
from asq_datasets.agents.trace import NO_ANSWER, Trace
from asq_datasets.agents.turns import parse_turn

Passage = tuple[str, str]
"""A title, which may be empty, and a text."""

_ASSISTANT = "<|im_start|>assistant"
_END_OF_TEXT = re.compile(r"<\|im_end\|>|<\|endoftext\|>")
_TITLE_AND_TEXT = re.compile(r"Title: (.*?) Text: (.*)", re.DOTALL)


def protocol_in(text: str) -> TagProtocol:
    """The tags tell the known agents apart, as far as reading them needs."""
    if R1_SEARCHER.search[0] in text:
        return R1_SEARCHER
    own, other = (text.find(protocol.documents[0]) % (len(text) + 1) for protocol in (AUTOREFINE, AUTOREFINE_ASQ))
    return AUTOREFINE if own < other else AUTOREFINE_ASQ


def without_prompt(text: str, question: str | None) -> str:
    """Some tools save the prompt too, whose examples would read as a search and an answer."""
    if _ASSISTANT in text:
        return _END_OF_TEXT.sub("", text.partition(_ASSISTANT)[2])
    asked = re.escape(question.strip().removesuffix("?")) if question else r"[^\n]*"
    end = re.search(rf"(?:Question|User): *{asked}\??\s*(?:Assistant:|assistant\n)?", text)
    is_prompt = end is not None and "<answer>" in text[: end.start()]
    return _END_OF_TEXT.sub("", text[end.end() :] if end and is_prompt else text)


def read_transcript(trace: Trace, text: str, protocol: TagProtocol) -> list[list[Passage]]:
    """Fill in the trace, and return each search's passages. A search counts only if documents follow it."""
    (_, search_end), (opening, closing) = protocol.search, protocol.documents
    handed = re.compile(rf"{re.escape(search_end)}\s*{re.escape(opening)}")
    found, position = [], 0
    while (start := handed.search(text, position)) and (end := text.find(closing, start.end())) >= 0:
        # The last query before the documents is the one that they answer.
        *earlier, written = text[position : start.start()].split(search_end)
        turn = parse_turn(written + search_end, protocol)
        if turn.answer:
            break
        thoughts = parse_turn(search_end.join([*earlier, ""]), protocol, may_search=False).thoughts + turn.thoughts
        if turn.query:
            trace.add_searches([turn.query], thoughts)
            found.append([_passage(line) for line in _lines(text[start.end() : end], protocol)])
        else:
            trace.end(NO_ANSWER, thoughts)
        position = end + len(closing)
    written = text[position:].rpartition(search_end)[2]
    last = parse_turn(text[position:], protocol, may_search=False)
    answer = last.answer or parse_turn(written, protocol, may_search=False).answer
    trace.end(NO_ANSWER, last.thoughts, answer)
    return found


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
