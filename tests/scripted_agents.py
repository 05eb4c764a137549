"""Made-up agents for `ModelServer`, and a short way to collect from one."""

import json
import random
import re

import builders
from model_server import ModelServer, Reply

import asq_datasets as asq
from asq_datasets.agents.protocols import TagProtocol

PLAIN = TagProtocol(
    name="plain", prompt="Use <search> query </search>, <answer> it </answer>. Q: {question}", chat=False
)
DOCUMENTS = {"a": "apples are red", "b": "bananas are yellow", "c": "cherries <search>stones</search>"}
RANKINGS = {"fruit": ["a", "b", "c"], "yellow": ["b", "a"], "cherry": ["c"]}


def in_turn(*replies):
    """A script that gives the replies in order."""
    remaining = iter(replies)
    return lambda request: next(remaining)


def collect_one(folder, *replies, agent=PLAIN, **settings):
    """One question's trace, and the requests that the server got."""
    collection = builders.write_collection(folder / "fruit", DOCUMENTS, {"q": "Which is red"}, [("q", "a", 1)])
    settings = {"pipeline": builders.Lookup(RANKINGS), "collection": collection, "model": "m", **settings}
    with ModelServer(in_turn(*replies)) as server:
        traces = asq.collect(agent, endpoint=server.url, out=folder / "out", **settings)
    return traces["q"], server.requests


def frames_of(trace):
    return [(f["iteration"], f["query"], f["docnos"], f["thoughts"]) for f in trace["frames"]]


def wanderer(request, delay=0.0):
    """Searches up to three times for words that it has read. What it says depends on the prompt and the seed alone."""
    draw = random.Random(request.body["seed"])
    is_chat = "messages" in request.body
    read = json.dumps(request.body["messages"]) if is_chat else request.prompt.partition("Q: ")[2]
    turns = read.count('"role": "assistant"' if is_chat else "<information>")
    words = re.findall(r"\b[A-Z][a-z]{3,}", read)
    queries = [" ".join(draw.choices(words, k=3)) for _ in range(draw.randint(1, 2))]
    if turns >= draw.randint(0, 3):
        return Reply(words[-1] if is_chat else f"<think>Enough.</think><answer>{words[-1]}</answer>", delay=delay)
    if is_chat:
        return Reply(None, [("search", {"query": query}) for query in queries], f"Try {words[-1]}", delay=delay)
    return Reply(f"<think>Try {words[-1]}</think>\n<search> {queries[0]} </search>", delay=delay)
