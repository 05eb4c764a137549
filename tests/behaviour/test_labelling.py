import json
import subprocess
import sys
import threading

import polars as pl
import pytest
from builders import trace, traces
from model_server import ModelServer, Reply
from statsmodels.stats.inter_rater import cohens_kappa

import asq_datasets as asq
from asq_datasets.behaviour.moves.agreement import agreement
from asq_datasets.behaviour.moves.labels import MOVES, Labels, read_labels
from asq_datasets.behaviour.moves.prompts import intent_prompt, label_in
from asq_datasets.errors import AsqError

SUBSET = traces(
    trace("fox", "red fox", "red fox diet", "owl"),
    trace("bread", "how to bake bread", "bake bread"),
    trace("single", "one search"),
)


def is_intent(request):
    return "Procedural" in request.prompt


def sensible(request):
    if is_intent(request):
        return "Procedural" if "bread" in request.prompt else "Declarative"
    return {'Second: "red fox diet"': "Specialization", 'Second: "bake bread"': "Generalization"}.get(
        request.prompt.splitlines()[3], "Exploration"
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.jsonl"


def label(script, out, subset=SUBSET, model="m", **options):
    with ModelServer(script) as server:
        return asq.label(subset, model=model, endpoint=server.url, out=out, **options), server


def test_a_model_labels_intents_and_moves(out):
    labels, server = label(sensible, out)
    assert labels.labeller == "model-labelled (m)"
    assert labels.intents.rows() == [("bread", "Procedural"), ("fox", "Declarative")]
    assert labels.moves.rows() == [
        ("bread", 2, "Generalization"),
        ("fox", 2, "Specialization"),
        ("fox", 3, "Exploration"),
    ]
    assert read_labels(out).moves.equals(labels.moves)
    assert len(server.requests) == 5
    assert label(sensible, out)[1].requests == []


def test_with_no_model_the_moves_are_lexical():
    labels = asq.label(SUBSET)
    assert (labels.labeller, len(labels.intents)) == ("lexical", 0)
    assert labels.moves.rows()[:2] == [("fox", 2, "Specialization"), ("fox", 3, "Exploration")]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" **specialisation**.\n", "Specialization"),
        ('{"label": "Repetition"}', "Repetition"),
        ("The move is Exploration, as the topic changes.", "Exploration"),
        ("It is not Repetition.\nFinal answer: Generalization", "Generalization"),
        ("<think>Repetition\n</think>Exploration", "Exploration"),
        ("<think>Repetition", None),
        ("It isn't Repetition.", None),
        ("Not: Repetition", None),
        ("Exploration or Repetition", None),
        ("Exploration\nRepetition", None),
        ("Specialization:\nit narrows.\nGeneralization: it widens.", None),
        ("Declarative", None),
        ("", None),
    ],
)
def test_only_an_unambiguous_reply_is_a_label(reply, expected):
    assert label_in(reply, MOVES) == expected


def test_a_long_trace_is_shown_in_part_and_queries_stay_on_their_lines():
    prompt = intent_prompt(["a\nb {x}", "a\nb {x}", "é" * 9_999, *map(str, range(50))])
    assert '1. "a\\nb {x}"\n2. "éé' in prompt
    assert "(and 12 more)" in prompt and len(prompt) < 1_500


@pytest.mark.parametrize("reply", ["I like foxes", Reply(None), Reply("Declarative", finish_reason="length")])
def test_an_unusable_reply_stays_unlabelled_and_is_not_asked_again(out, reply):
    labels, _ = label(lambda request: reply if is_intent(request) else sensible(request), out)
    assert (len(labels.intents), len(labels.moves)) == (0, 3)
    assert label(sensible, out)[1].requests == []


@pytest.mark.parametrize("fault", [Reply(status=500), Reply(status=400), Reply(raw=b"<html>"), Reply(raw=b"{}")])
def test_a_fault_is_reported_and_sent_again_on_resume(out, fault):
    with pytest.raises(AsqError, match="2 requests failed"):
        label(lambda request: fault if is_intent(request) else sensible(request), out)
    labels, server = label(sensible, out)
    assert (len(server.requests), len(labels.intents), len(labels.moves)) == (2, 2, 3)


@pytest.mark.parametrize(("status", "most"), [(404, 1), (400, 20)])
def test_a_hopeless_run_stops_early_and_leaves_no_file(out, sample, status, most):
    with ModelServer(lambda request: Reply("no such model", status=status)) as server:
        with pytest.raises(AsqError, match="no such model"):
            asq.label(sample, model="mistyped", endpoint=server.url, out=out, concurrency=1)
        assert len(server.requests) == most
    assert not out.exists()


def test_requests_run_at_once_up_to_the_limit(out):
    together = threading.Barrier(5, timeout=20)
    _, server = label(lambda request: str(together.wait()), out, concurrency=5)
    assert server.peak == 5
    assert label(lambda request: Reply(delay=0.02), out.with_name("other"), concurrency=2)[1].peak <= 2


def test_a_larger_limit_adds_to_the_file(out, sample):
    few, first = label(sensible, out, sample, limit=3)
    more, second = label(sensible, out, sample, limit=5)
    assert (len(few.intents), len(more.intents)) == (3, 5)
    assert len(first.requests) + len(second.requests) == len(more.intents) + len(more.moves)


def test_a_file_is_bound_to_its_model_and_its_searches(out):
    labels, _ = label(sensible, out)
    before, same_ids = out.read_bytes(), traces(trace("fox", "another", "agent's searches"))
    with pytest.raises(AsqError, match="model was 'm'"):
        label(sensible, out, model="other")
    with pytest.raises(AsqError, match="other searches"):
        label(sensible, out, same_ids)
    with pytest.raises(AsqError, match="other searches"):
        labels.check(same_ids)
    with pytest.raises(AsqError, match="two subsets"):
        agreement(labels, label(sensible, out.with_name("other"), same_ids)[0])
    assert out.read_bytes() == before


def test_no_key_reaches_the_file(out, monkeypatch):
    monkeypatch.setenv("ASQ_API_KEY", "secret-key")
    label(lambda request: request.headers["authorization"], out)
    assert "Bearer ***" in out.read_text() and "secret-key" not in out.read_text()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "qid\tlabel\n", "not a labels file"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (lambda text: text.replace("Exploration", "Wandering"), r"line \d: .* not an intent or a move"),
    ],
)
def test_a_damaged_file_is_refused(out, edit, message):
    label(sensible, out)
    out.write_text(edit(out.read_text()))
    with pytest.raises(AsqError, match=message):
        read_labels(out)


def test_it_resumes_after_kill_9(out, sample):
    stuck, replies = threading.Event(), iter(["Exploration"] * 4)
    with ModelServer(lambda request: next(replies, None) or stuck.set() or Reply(delay=60)) as server:
        argv = ["label", "sample", "--model=m", f"--endpoint={server.url}", f"--out={out}", "--limit=6"]
        with subprocess.Popen([sys.executable, "-m", "asq_datasets", *argv, "--concurrency=1"]) as process:
            assert stuck.wait(120)
            process.kill()
    with out.open("a") as file:
        file.write('{"trace": "cut sh')
    _, server = label(sensible, out, sample, limit=6)
    records = [json.loads(line) for line in out.read_text().splitlines()[1:]]
    assert len({(record["trace"], record["step"]) for record in records}) == len(records) == 4 + len(server.requests)
    assert len(records) == 6 + len(asq.label(sample, limit=6).moves)


def test_kappa_is_cohens():
    def moves(numbers):
        rows = {"trace": [f"t{i // 2}" for i in range(len(numbers))], "step": [2, 3] * (len(numbers) // 2)}
        intents = pl.DataFrame(schema={"trace": pl.String, "intent": pl.String})
        return Labels("x", intents, pl.DataFrame({**rows, "move": [MOVES[n] for n in numbers]}))

    table = agreement(moves([0, 0, 0, 1, 1, 2, 2, 2, 3, 3]), moves([0, 0, 1, 1, 1, 2, 0, 2]))
    assert table.index.tolist() == ["move"]
    row = table.loc["move"]
    assert (row["items"], row.agreement) == (8, 0.75)
    assert row.kappa == pytest.approx(cohens_kappa([[2, 1, 0], [0, 2, 0], [1, 0, 2]]).kappa)
    assert row.low < row.kappa < row.high
    assert agreement(moves([1] * 4), moves([1] * 4))["kappa"].isna().all()


def test_the_command_counts_labels_and_compares_every_labeller(cli, out, sample):
    other = out.with_name("other.jsonl")
    label(sensible, other, sample, model="n", limit=4)
    with ModelServer(lambda request: "?" if is_intent(request) else sensible(request)) as server:
        argv = ["--model=m", f"--endpoint={server.url}", f"--out={out}", "--limit=4", f"--against={other}"]
        status, stdout, _ = cli("label", "sample", *argv, "--format=json")
    tables, ours = json.loads(stdout), f"model-labelled (m): {out}"
    assert status == 0
    assert {"labeller": ours, "kind": "intent", "label": "unlabelled", "count": 4, "share": None} in tables["labels"]
    assert [(row["against"][:7], row["kind"]) for row in tables["agreement"] if row["labeller"] == ours] == [
        ("model-l", "move"),
        ("lexical", "move"),
    ]
    assert tables["agreement"][0]["agreement"] == 1
    status, _, stderr = cli("label", "sample", "--model=m")
    assert status == 1 and "--endpoint" in stderr


@pytest.mark.heavy
def test_a_real_server_answers_every_request(out, sample):
    from real_server import real_server

    with real_server() as (url, model):
        labels = asq.label(sample, model=model, endpoint=url, out=out, limit=4, concurrency=4, max_tokens=24)
    records = [json.loads(line) for line in out.read_text().splitlines()[1:]]
    assert len(records) == 4 + len(asq.label(sample, limit=4).moves)
    assert labels.labeller == f"model-labelled ({model})"
    assert len(labels.intents) + len(labels.moves) == sum(record["label"] is not None for record in records) > 0
    assert all(len(record.get("reply", "").split()) <= 24 for record in records)
