import builders
import pandas as pd
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from asq_datasets.sources.asq_files import FILES, read_subset
from asq_datasets.sources.asq_writer import write_subset
from asq_datasets.traces.traces import Traces

PIECES = ["\t", '"', '""', "\n", "\r", "\r\n", " ", "None", "NA", "007", "é", "日本", ",", "\\", "\x1f", "\ufeff", "a"]
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
IDS = st.sampled_from(["007", "7", "None", "nan", 'a"b', "a\tb", "qid", "docid", "1e3"])


@st.composite
def frames(draw):
    """Iterations with gaps, each with up to three queries whose rankings are equally long; then a last thought."""
    made, iteration = [], -1
    for _ in range(draw(st.integers(0, 3))):
        iteration, depth = iteration + draw(st.integers(1, 2)), draw(st.integers(0, 2))
        for nth in range(draw(st.integers(1, 3))):
            made.append(
                {
                    "iteration": iteration,
                    "query": draw(TEXT | st.just("")),
                    "docnos": draw(st.lists(IDS, min_size=depth, max_size=depth)),
                    "thoughts": [] if nth else draw(st.lists(TEXT, max_size=2)),
                }
            )
    return [*made, {"iteration": iteration + 1, "docnos": [], "thoughts": [draw(TEXT)]}]


def read_back(folder):
    return Traces(read_subset({name: folder / name for name in FILES if (folder / name).exists()}, None, {}), "read")


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(st.dictionaries(IDS, st.tuples(st.none() | TEXT, frames()), min_size=1, max_size=4))
def test_what_is_written_reads_back_the_same(tmp_path_factory, rows):
    traces = builders.traces(*({"qid": q, "answer": answer, "frames": made} for q, (answer, made) in rows.items()))
    folder = tmp_path_factory.mktemp("subset")
    assert write_subset(traces, folder) == 0
    assert list(read_back(folder)) == list(traces)


def test_the_bytes_are_those_that_pandas_writes(tmp_path):
    first = {"iteration": 0, "query": 'the "Alien"\tfilm', "docnos": ["007", "8"], "thoughts": ["one\ntwo", " three "]}
    second = {"iteration": 0, "query": "", "docnos": ["9", "007"]}
    traces = builders.traces({"qid": "q1", "answer": "None", "frames": [first, second]}, builders.trace("q2"))
    write_subset(traces, tmp_path / "ours")
    builders.write_subset(
        tmp_path / "pandas",
        answers=[("q1", "None"), ("q2", "")],
        iter_queries=[("q1", 0, 'the "Alien"\tfilm'), ("q1", 0, "")],
        retrieved_docs=[("q1", 0, "007", 1), ("q1", 0, "8", 2), ("q1", 0, "9", 3), ("q1", 0, "007", 4)],
        thoughts=[("q1", 0, "one\ntwo"), ("q1", 0, " three ")],
    )
    for name in FILES:
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "pandas" / name).read_bytes()


def test_queries_with_unequal_rankings_get_iterations_of_their_own(tmp_path):
    searches = [(0, "a", ["1", "2", "3"]), (0, "b", ["4"]), (1, "c", ["5"])]
    made = [dict(zip(("iteration", "query", "docnos"), search, strict=True)) for search in searches]
    write_subset(builders.traces({"qid": "q", "frames": made}), tmp_path)
    read = [(frame["iteration"], frame["docnos"]) for frame in read_back(tmp_path)["q"]["frames"]]
    assert read == [(0, ["1", "2", "3"]), (1, ["4"]), (2, ["5"])]


def test_traces_that_the_layout_would_misstate_are_left_out(tmp_path):
    rows = [builders.trace("ok", ("a", ["1"])), builders.trace("unranked", "a"), builders.trace("odd", flags=["odd"])]
    assert write_subset(builders.traces(*rows), tmp_path) == 2
    assert pd.read_csv(tmp_path / "answers.tsv", sep="\t")["qid"].tolist() == ["ok"]


def test_a_subset_without_rankings_has_no_file_of_them(tmp_path):
    write_subset(builders.traces(builders.trace("q", ("a", ["1"]))), tmp_path)
    write_subset(builders.traces(builders.trace("q", "a")), tmp_path)
    assert read_back(tmp_path)["q"]["frames"][0]["docnos"] is None


def test_real_traces_survive(r1_searcher, tmp_path):
    write_subset(r1_searcher, tmp_path)
    fields = ["qid", "answer", "frames"]
    assert read_back(tmp_path).table.select(fields).equals(r1_searcher.table.select(fields))
