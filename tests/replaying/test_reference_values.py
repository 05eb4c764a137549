"""The values of a plain, independent implementation on real traces."""

import json

import pytest

import asq_datasets as asq

MEASURES = ["EvidenceRecall", "AnyFound", "AllFound", "SessionDCG", "nDCG@3"]


def test_r1_searchers_logged_rankings(r1_searcher):
    report = asq.replay(r1_searcher, k=3, measures=[*MEASURES, "RR@3"])
    assert report.summary.loc["logged"].tolist() == pytest.approx(
        [0.8981, 0.9713, 0.8248, 1.3787, 0.5701, 0.8413, 314], abs=5e-5
    )
    assert report.left_out == {"flagged": 0, "no search": 11, "no relevant document": 175}


def test_both_subsets_through_pisa_from_the_command_line(pool, cli):
    pytest.importorskip("pyterrier_pisa")
    names = ["r1searcher_qwen7b-hotpotqapool-densek5", "knowagent_llama213b-hotpotqapool-web"]
    status, out, _ = cli("replay", *names, "--source", pool, "-k", 3, "--measure", *MEASURES, "--format", "json")
    rows = {(row["subset"], row["pipeline"]): [row[name] for name in MEASURES] for row in json.loads(out)}
    assert status == 0
    assert rows[names[0], "pisa"] == pytest.approx([0.8854, 0.9745, 0.7962, 1.2864, 0.5895], abs=5e-5)
    assert rows[names[1], "pisa"] == pytest.approx([0.6690, 0.8820, 0.4560, 0.9728, 0.4350], abs=5e-5)
    assert (names[1], "logged") not in rows


def test_the_audits(r1_searcher, knowagent):
    first, second = r1_searcher.audit()["count"], knowagent.audit()["count"]
    assert first[["traces", "searches", "traces without a search", "logged depth"]].tolist() == [500, 1055, 11, 5]
    assert second[["traces", "searches", "traces without an answer", "scorable traces"]].tolist() == [500, 1190, 6, 500]
