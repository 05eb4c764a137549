"""Read the saved output of tool-calling agents: chat messages, and BrowseComp-Plus runs."""

import re
from typing import Any

from asq_datasets.agents.tool_calls import decoded, docno_of, query_in, text_of, words_in
from asq_datasets.agents.trace import NO_ANSWER, Frame, Trace

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CALL_IN_TEXT = re.compile(r"<search>|<tool_call>|<\|begin_of_query\|>")
_QUERY_KEYS = ("query", "queries", "q", "user_query", "search_query", "query_list")
_RESULT_KEYS = ("results", "documents", "hits", "result")


def read_messages(trace: Trace, messages: list[dict[str, Any]], tool: str | None) -> list[str]:
    """Fill in the trace, and return the names of the calls that are not read as searches.

    A call counts as a search only if a tool message answers it. Ids may be reused from turn to turn.
    """
    thoughts: list[str] = []
    answer, unread = None, list[str]()
    for position, message in enumerate(messages):
        if _role(message) != "assistant":
            continue
        calls = message.get("tool_calls") or list(filter(None, [message.get("function_call")]))
        reasoning, said = words_in(message)
        thoughts += [*filter(None, [answer]), *reasoning, *filter(None, [said if calls else None])]
        answer = None if calls else said
        unread += _CALL_IN_TEXT.findall(text_of(message.get("content")) or "")
        replies = _replies(messages, position)
        by_id = any(reply.get("tool_call_id") for reply in replies)
        searches = []
        for nth, call in enumerate(calls):
            function = call.get("function") or call
            own = [r for r in replies if r.get("tool_call_id") == call.get("id")] if by_id else replies[nth : nth + 1]
            is_search = own and _is_search(function.get("name"), tool)
            made = _searches(function.get("arguments"), own[0].get("content")) if is_search else []
            searches += made
            unread += [] if made else [str(function.get("name"))]
        if searches:
            _add(trace, searches, thoughts)
            thoughts = []
    trace.end(NO_ANSWER, thoughts, answer)
    return unread


def question_in(messages: list[dict[str, Any]]) -> str | None:
    return next((text_of(message.get("content")) for message in messages if _role(message) == "user"), None)


def read_browsecomp(trace: Trace, run: dict[str, Any], tool: str | None) -> list[str]:
    """As `read_messages`. The items do not say where a turn ends, so each search has an iteration of its own."""
    thoughts: list[str] = []
    answer, unread = None, list[str]()
    for item in run["result"]:
        text = text_of(item.get("output")) if item.get("type") in ("reasoning", "output_text") else None
        if text or item.get("type") == "tool_call":
            thoughts += filter(None, [answer])
            answer = text if item["type"] == "output_text" else None
        if text and item["type"] == "reasoning":
            thoughts.append(text)
        is_search = item.get("type") == "tool_call" and _is_search(item.get("tool_name"), tool)
        if is_search and item.get("output") is not None and (made := _searches(item.get("arguments"), item["output"])):
            _add(trace, made, thoughts)
            thoughts = []
        elif item.get("type") == "tool_call":
            unread.append(str(item.get("tool_name")))
    status = text_of(run.get("status")) or "completed"
    if status == "completed":
        trace.end(NO_ANSWER, thoughts, answer)
    else:
        trace.end(status, [*thoughts, *filter(None, [answer])])
    return unread


def _role(message: dict[str, Any]) -> str:
    """Other dialects keep their calls elsewhere, and would read as an agent that never searches."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    if "role" not in message:
        raise TypeError(f"a message has no role; it has {list(message)[:6]}")
    if any(isinstance(part, dict) and part.get("type") == "tool_use" for part in parts):
        raise TypeError("a call is in a tool_use part, not under tool_calls")
    if (role := str(message["role"]).strip().lower()) not in _ROLES:
        raise TypeError(f"the role {message['role']!r:.40} is none of {', '.join(_ROLES)}")
    return role


def _replies(messages: list[dict[str, Any]], position: int) -> list[dict[str, Any]]:
    end = next((i for i in range(position + 1, len(messages)) if _role(messages[i]) == "assistant"), len(messages))
    return [message for message in messages[position + 1 : end] if _role(message) in ("tool", "function")]


def _is_search(name: Any, tool: str | None) -> bool:
    return name == tool if tool else bool(re.search("search|retriev", str(name), re.IGNORECASE))


def _searches(arguments: Any, output: Any) -> list[tuple[str, list[str] | None]]:
    """Each query of one call, with its ranking where the output gives ids."""
    given = decoded(arguments)
    value = next((given[key] for key in _QUERY_KEYS if key in given), None) if type(given) is dict else None
    is_parts = isinstance(output, list) and output and all(type(p) is dict and p.get("type") == "text" for p in output)
    hits = _hits(decoded(text_of(output) if is_parts else output))
    if not isinstance(value, list):
        value, hits = [value], [hits]
    elif len(value) == 1 and not (hits and isinstance(hits[0], list)):
        hits = [hits]
    lists = hits if hits and len(hits) == len(value) else [None] * len(value)
    queries = (query_in({"query": query}) for query in value)
    return [(query, _ranking(found)) for query, found in zip(queries, lists, strict=True) if query]


def _hits(output: Any) -> list[Any] | None:
    if isinstance(output, dict):
        output = next((output[key] for key in _RESULT_KEYS if key in output), None)
    return output if isinstance(output, list) else None


def _ranking(hits: Any) -> list[str] | None:
    docnos = [docno_of(hit) for hit in hits] if isinstance(hits, list) else [None]
    return None if None in docnos else list(filter(None, docnos))


def _add(trace: Trace, searches: list[tuple[str, list[str] | None]], thoughts: list[str]) -> None:
    frames: list[Frame] = trace.add_searches([query for query, _ in searches], thoughts)
    for frame, (_, docnos) in zip(frames, searches, strict=True):
        frame.docnos = docnos
