"""From questions to a subset that someone else loads with plain `datasets`."""

import io

import pyarrow.parquet as pq
from builders import write_collection
from hub_server import stock_rows
from model_server import ModelServer

import asq_datasets as asq


def scripted(request):
    if "<information>" in request.prompt:
        return "<think>Now I know.</think><answer>Paris</answer>"
    return f"<think>I should look.</think><search>{request.prompt.split()[1]}</search>"


def test_collect_push_and_stock_load_dataset(hub, cli, tmp_path):
    documents = {"d1": "Eiffel built an iron tower.", "d2": "Louvre is a museum by the Seine."}
    questions = {"q1": "Eiffel stands where?", "q2": "Louvre stands where?"}
    collection = write_collection(tmp_path / "beir", documents, questions, [("q1", "d1", 1), ("q2", "d2", 1)])
    (tmp_path / "prompt.txt").write_text("Question: {question}\n")
    with ModelServer(scripted) as server:
        agent = ["--agent", "search-r1", "--raw-prompt", tmp_path / "prompt.txt", "--model", tmp_path / "small.gguf"]
        where = ["--endpoint", server.url, "--collection", collection, "--out", tmp_path / "run"]
        assert cli("collect", *agent, *where, "--pipeline", "tantivy")[0] == 0
    assert cli("push", tmp_path / "run", "alice/traces", "--name", "landmarks")[0] == 0

    loaded, streamed = stock_rows("alice/traces", "landmarks")
    assert loaded == streamed == {s: list(rows) for s, rows in asq.load_dataset("asq", str(tmp_path / "run")).items()}
    louvre = next(row for rows in loaded.values() for row in rows if row["qid"] == "q2")
    assert (louvre["query"], louvre["answer"]) == ("Louvre stands where?", "Paris")
    assert (louvre["frames"][0]["docnos"], louvre["qrels"]) == (["d2"], [{"docno": "d2", "label": 1}])

    files = hub.repos["alice/traces"].files
    assert 'load_dataset("alice/traces", "landmarks")' in files["README.md"].decode()
    assert "Collected with: agent search-r1; model small.gguf;" in files["README.md"].decode()
    for path, data in files.items():
        text = str(pq.read_table(io.BytesIO(data)).to_pylist()) if path.endswith(".parquet") else data.decode()
        assert not any(private in text for private in ("iron tower", "Seine", tmp_path.name, "127.0.0.1"))
