import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from asq_datasets.agents.protocols import AUTOREFINE, R1_SEARCHER, SEARCH_R1
from asq_datasets.agents.turns import parse_turn


@pytest.mark.parametrize(
    "text, thoughts, query, answer",
    [
        ("<think> why </think>\n<search> Alien: Covenant </search>", ["why"], "Alien: Covenant", None),
        ("<think>a</think> so <answer>\nParis\n</answer> bye", ["a", "so"], None, "Paris"),
        ("<search>first</search><search>second</search>", [], "first", None),
        ("<answer>early</answer><search>late</search>", [], None, "early"),
        ("<search>early</search><answer>late</answer>", [], "early", None),
        ("<think>use <search> now</think><search>q</search>", ["use <search> now"], "q", None),
        ("<think>say <answer>x</answer></think><search>q</search>", ["say <answer>x</answer>"], "q", None),
        ("<think>never closed <search>q</search>", ["never closed"], "q", None),
        ("<think>use <search> now</think> q</search>", ["use <search> now", "q</search>"], None, None),
        ("<search> </search>", ["<search> </search>"], None, None),
        ("<answer>never closed", ["<answer>never closed"], None, None),
        ("<answer></answer>", [], None, None),
        ("", [], None, None),
    ],
)
def test_examples(text, thoughts, query, answer):
    turn = parse_turn(text, SEARCH_R1)
    assert (turn.thoughts, turn.query, turn.answer) == (thoughts, query, answer)


def test_a_refinement_is_a_thought_of_its_own():
    turn = parse_turn("<refine>gist</refine>\n<think>next</think><search>q</search>", AUTOREFINE)
    assert turn.thoughts == ["gist", "next"]


def test_r1_searcher_writes_inside_a_thought_that_its_prompt_opened():
    assert parse_turn("Hm. <|begin_of_query|> a\tb<|end_of_query|>", R1_SEARCHER).query == "a\tb"
    turn = parse_turn("Done.</think>\n\n <answer> 1990 </answer>", R1_SEARCHER)
    assert (turn.thoughts, turn.answer) == (["Done."], "1990")


WORDS = st.text('ab <>/\t\n"{}\\é', min_size=1).filter(str.strip)
TAGS = [f"<{end}{name}>" for name in ("search", "answer", "think", "information") for end in ("", "/")]
SOUP = st.lists(st.sampled_from(TAGS) | WORDS, max_size=10).map("".join)


@seed(0)
@settings(max_examples=150, database=None, deadline=None)
@given(st.lists(WORDS, max_size=3), st.sampled_from(["search", "answer"]), WORDS, SOUP)
def test_a_sound_turn_is_read_whatever_follows_it(thoughts, tag, inside, rest):
    text = "".join(f"<think>{thought}</think>\n" for thought in thoughts) + f"<{tag}>{inside}</{tag}>"
    turn = parse_turn(text + rest, SEARCH_R1)
    assert turn.thoughts == [thought.strip() for thought in thoughts]
    assert (turn.query, turn.answer) == ((inside.strip(), None) if tag == "search" else (None, inside.strip()))


@seed(0)
@settings(max_examples=300, database=None, deadline=None)
@given(SOUP)
def test_nothing_is_read_that_was_not_written(text):
    turn = parse_turn(text, SEARCH_R1)
    assert text.startswith(turn.output) and all(thought in text for thought in turn.thoughts)
    assert turn.query is None or turn.answer is None
    for tag, found in (("search", turn.query), ("answer", turn.answer)):
        assert found is None or found in [part.split(f"</{tag}>")[0].strip() for part in text.split(f"<{tag}>")[1:]]
    assert parse_turn(text, SEARCH_R1, may_search=False).query is None
