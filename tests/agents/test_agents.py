"""What each agent is sent, and what is recorded of its replies."""

import json

import builders
import pandas as pd
import pyterrier as pt
import pytest
from model_server import ModelServer, Reply
from scripted_agents import PLAIN, RANKINGS, collect_one, frames_of, in_turn

from asq_datasets import AsqError
from asq_datasets.agents.agent import Agent

START = "Use <search> query </search>, <answer> it </answer>. Q: Which is red"


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "prompt.txt").write_text("{json} {question}!")
    return tmp_path / "prompt.txt"


def test_a_trace_is_recorded_as_it_happened(tmp_path):
    replies = ["<think>t1</think>\n<search> yellow </search>", "<search>no hits</search>", "t3<answer> apple </answer>"]
    trace, requests = collect_one(tmp_path, *replies)
    assert frames_of(trace) == [(0, "yellow", ["b", "a"], ["t1"]), (1, "no hits", [], []), (2, None, [], ["t3"])]
    assert (trace["query"], trace["answer"], trace["stop_reason"]) == ("Which is red", "apple", "answer")
    assert trace["qrels"] == [{"docno": "a", "label": 1}]
    assert requests[2].prompt == (
        f"{START}\n\n<think>t1</think>\n<search> yellow </search><information>Doc 1: bananas are yellow\n"
        "Doc 2: apples are red\n</information>\n\n\n\n<search>no hits</search><information></information>\n\n"
    )
    sent = {name: requests[0].body[name] for name in ("model", "temperature", "max_tokens", "stop")}
    assert sent == {"model": "m", "temperature": 0.7, "max_tokens": 1024, "stop": ["</search>"]}


def test_tags_in_the_prompt_and_in_documents_do_nothing(tmp_path):
    trace, _ = collect_one(tmp_path, "<search>cherry</search>", "I give up")
    assert frames_of(trace) == [(0, "cherry", ["c"], []), (1, None, [], ["I give up"])]
    assert (trace["answer"], trace["stop_reason"]) == (None, "malformed")


def vllm_reply(text, stop_reason):
    return Reply(
        raw=json.dumps({"choices": [{"text": text, "finish_reason": "stop", "stop_reason": stop_reason}]}).encode()
    )


@pytest.mark.parametrize(
    "reply, reason",
    [
        (Reply("<search>fru", finish_reason="length"), "length"),
        (vllm_reply("<search>fruit", None), "malformed"),
        (Reply("<search></search>"), "malformed"),
        (Reply(""), "malformed"),
    ],
)
def test_a_turn_that_makes_no_search_ends_the_trace(tmp_path, reply, reason):
    trace, requests = collect_one(tmp_path, reply)
    assert (trace["stop_reason"], len(requests)) == (reason, 1)
    assert all(frame["query"] is None for frame in trace["frames"])


def test_only_an_agent_that_has_spoken_can_have_filled_the_context(tmp_path):
    too_long = Reply("This model's maximum context length is 4096 tokens.", status=400)
    with pytest.raises(AsqError, match="first prompt of question q and max_tokens do not fit"):
        collect_one(tmp_path, too_long)
    trace, _ = collect_one(tmp_path, "<search>cherry</search>", too_long)
    assert (trace["stop_reason"], frames_of(trace)) == ("context_full", [(0, "cherry", ["c"], [])])


def test_half_a_surrogate_pair_from_the_model_is_survived(tmp_path):
    trace, _ = collect_one(tmp_path, vllm_reply("<search>a\ud83d", "</search>"), "<answer>\udc00</answer>")
    assert (trace["frames"][0]["query"], trace["answer"]) == ("a?", "?")


def test_the_last_turn_makes_no_search(tmp_path):
    trace, requests = collect_one(tmp_path, *["<search>cherry</search>"] * 9, max_turns=3)
    assert (trace["stop_reason"], len(requests), len(trace["frames"])) == ("turn_limit", 3, 2)


def titled(results):
    return results.assign(title="T " + results["docno"], text="snippet for " + results["query"])


@pytest.mark.parametrize(
    "agent, search, handed",
    [
        ("search-r1", "<search>cherry</search>", "\n\n{}<information>Doc 1(Title: T c) snippet\n</information>\n\n"),
        (
            "autorefine-asq",
            "<search>cherry</search>",
            "\n\n{}<information>Doc 1(Title: T c) snippet\n</information>\n\n",
        ),
        ("autorefine", "<search>cherry</search>", "\n\n{}<documents>Doc 1(Title: T c) snippet\n</documents>\n\n"),
        (
            "r1-searcher",
            "<|begin_of_query|>cherry<|end_of_query|>",
            "{}\n\n<|begin_of_documents|>\n(1)snippet\n<|end_of_documents|>\n\n",
        ),
    ],
)
def test_each_agent_is_handed_documents_in_its_own_form(tmp_path, raw, agent, search, handed):
    settings = {"pipeline": builders.Lookup(RANKINGS) >> pt.apply.generic(titled), "document_chars": 7}
    _, requests = collect_one(tmp_path, search, "", agent=agent, raw_prompt=raw, **settings)
    assert requests[1].prompt == "{json} Which is red!" + handed.format(search)


def test_a_tool_agent_may_search_twice_in_a_turn(tmp_path):
    calls = [("search", {"query": "fruit"}), ("search", {"query": "cherry"})]
    trace, requests = collect_one(
        tmp_path, Reply("Looking.", calls, "Hm."), Reply("Apple", reasoning="So."), agent="tools", k=2
    )
    assert frames_of(trace) == [
        (0, "fruit", ["a", "b"], ["Hm.", "Looking."]),
        (0, "cherry", ["c"], []),
        (1, None, [], ["So."]),
    ]
    assert trace["answer"] == "Apple" and "temperature" not in requests[0].body
    _, assistant, first, second = requests[1].body["messages"]
    assert [first["tool_call_id"], second["tool_call_id"]] == [call["id"] for call in assistant["tool_calls"]]
    assert json.loads(first["content"])[0] == {"docid": "a", "text": "apples are red"}


@pytest.mark.parametrize(
    "reply, reason",
    [
        (Reply(None, [("search", '{"query": "fr')]), "malformed"),
        (Reply(None, [("search", {"query": 7})]), "malformed"),
        (Reply(None, [("search", {"query": "fruit"}), ("browse", {"query": "x"})]), "malformed"),
        (Reply(None, [("search", {"query": "fruit"})], finish_reason="length"), "length"),
        (Reply(None), "malformed"),
    ],
)
def test_a_bad_tool_call_ends_the_trace(tmp_path, reply, reason):
    trace, _ = collect_one(tmp_path, reply, agent="tools")
    assert (trace["stop_reason"], trace["frames"], trace["answer"]) == (reason, [], None)


@pytest.mark.parametrize(
    "content, thoughts, answer",
    [
        ("<think>Hm.</think>\n\nApple", ["Hm."], "Apple"),
        ("Hm.</think>Apple", ["Hm."], "Apple"),
        ('<think>Hm.</think><tool_call>{"name": "sea', ["Hm.", '<tool_call>{"name": "sea'], None),
    ],
)
def test_what_a_server_left_unparsed_is_no_answer(tmp_path, content, thoughts, answer):
    trace, _ = collect_one(tmp_path, content, agent="tools")
    assert (frames_of(trace), trace["answer"]) == ([(0, None, [], thoughts)], answer)


def test_an_agent_is_a_transformer():
    with ModelServer(in_turn("<search>cherry</search>", "<answer>red</answer>")) as server:
        agent = Agent(
            PLAIN, model="m", endpoint=server.url, pipeline=builders.Lookup(RANKINGS) >> pt.apply.generic(titled)
        )
        shouting = pt.apply.qanswer(lambda row: row["qanswer"].upper())
        (row,) = (agent >> shouting)(pd.DataFrame({"qid": ["7"], "query": ["Colour?"]})).to_dict("records")
    assert (row["qid"], row["qanswer"], row["stop_reason"], row["frames"][0]["docnos"]) == ("7", "RED", "answer", ["c"])


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"agent": "search_r1"}, "Did you mean search-r1"),
        ({"k": 0}, "k must be at least 1"),
        ({"temperature": -1}, "temperature must be"),
        ({"extra": {"stop": []}}, "may not set 'stop'"),
        ({"extra": {"headers": {"X-Api-Key": "k"}}}, "may not hold 'X-Api-Key'"),
        ({"shard": "3/2"}, "should be i/n"),
        ({"split": "tset"}, "Did you mean test"),
        ({"raw_prompt": "no-such-file"}, "Cannot read the prompt file"),
        ({"raw_prompt": __file__.replace("test_agents", "test_turns")}, "has no {question}"),
        ({"questions": {"q": "Another question"}}, "has another with that id"),
        ({"questions": {"x": " "}}, "has no text"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(AsqError, match=message):
        collect_one(tmp_path, **settings)
    assert not (tmp_path / "out").exists()
