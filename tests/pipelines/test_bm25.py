import pandas as pd
import polars as pl
import pytest
from builders import trace, traces, write_collection
from hypothesis import given, settings
from hypothesis import strategies as st

import asq_datasets as asq
from asq_datasets.collection.catalogue import open_collection

DOCUMENTS = {
    "alien": "Alien: Covenant is a film",
    "hit": "the #1 hit of the year",
    "power": "2^10 is 1024",
    "id with spaces é": "running runs ran; using uses us; it's Beyoncé's café",
    "many": "film film film hit year well wells doing does",
}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return open_collection(write_collection(tmp_path_factory.mktemp("collection"), DOCUMENTS, {}))


@pytest.fixture(scope="module", params=["pisa", "tantivy"])
def bm25(request, collection):
    if request.param == "pisa":
        pytest.importorskip("pyterrier_pisa")
    return asq.pipeline(request.param, collection)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Alien: Covenant", ["alien"]),
        ("#1 hit", ["hit"]),
        ("2^10", ["power"]),
        ('-alien AND NOT "covenant', ["alien"]),
        ("RUN\tfast\n", ["id with spaces é"]),
        ("the of", []),
        ("", []),
        ("?!", []),
        ("\0", []),
    ],
)
def test_a_query_is_plain_text(bm25, query, best):
    assert bm25.search(query)["docno"].tolist()[:1] == best


def test_equal_queries_run_once_at_depth_k_across_subsets_and_runs(bm25, collection, home, monkeypatch):
    asked, search = [], type(bm25.engine).search

    def spy(self, queries, depth):
        asked.extend((query, depth) for query in queries)
        return search(self, queries, depth)

    monkeypatch.setattr(type(bm25.engine), "search", spy)
    queries = {"first": ["alien film", "The films, Alien!"], "second": ["film of alien", "hit"]}
    subsets = {
        name: traces(trace("q", *both, qrels={"hit": 1}), collection=collection) for name, both in queries.items()
    }
    for _ in range(2):
        assert asq.replay(subsets, bm25, k=2).summary["EvidenceRecall"].tolist() == [0, 1]
    assert asked == [("alien film", 2), ("hit", 2)]


TEXT = "film films Film hit year the of well wells does doing us using uses it's Beyoncé's café 2^10 #1 , - é"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.sampled_from(TEXT.split()), max_size=4).map(" ".join), min_size=1, max_size=30))
def test_sharing_never_changes_a_result(bm25, queries):
    alone = bm25.engine.search(pl.Series(queries), 1000)
    shared = bm25(pd.DataFrame({"qid": list(map(str, range(len(queries)))), "query": queries}))
    assert shared["qid"].astype(int).tolist() == alone["search"].to_list()
    assert shared["docno"].tolist() == alone["docno"].to_list()
    assert shared["score"].tolist() == pytest.approx(alone["score"].to_list(), abs=1e-6)


def test_pisas_settings_change_its_scores_and_do_not_share_results(collection):
    pytest.importorskip("pyterrier_pisa")
    scores = [asq.pipeline(name, collection).search("film")["score"][0] for name in ("pisa", "pisa(k1=2)", "pisa(b=1)")]
    assert len(set(scores)) == 3
    with pytest.raises(asq.AsqError, match="b from 0 to 1"):
        asq.pipeline("pisa", collection, b=4)


def test_tantivy_finds_other_scripts(tmp_path):
    folder = write_collection(tmp_path, {"ru": "Столица России", "el": "Πρωτεύουσα της Ελλάδας"}, {})
    assert asq.pipeline("tantivy", folder).search("столица")["docno"].tolist() == ["ru"]
