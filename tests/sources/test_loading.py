import hashlib
import os

import datasets
import pytest
from builders import write_collection, write_subset

import asq_datasets as asq
from asq_datasets.sources.release import subset_folders


def test_the_releases_folders_get_their_names_and_no_two_share_one():
    folders = [
        "traces/hotpotqa-test/BM25_k3/search_r1/Qwen-7B",
        "traces/msmarco-dev/BM25_k1000_electra_k3/autorefine/autorefine",
        "traces/researchy_all/BM25_k3/gpt_oss/gpt-oss-20b",
        "traces/hotpotqa-test/BM25_k3/autorefine/autorefine",
        "traces/hotpotqa-test/BM25_k3/autorefine/Qwen-3B",
    ]
    names = {folder: name for name, folder in subset_folders(f"{folder}/answers.tsv" for folder in folders).items()}
    assert [names[folder] for folder in folders[:3]] == [
        "qwen7b-hotpotqa-bm25",
        "autorefine-msmarco-monoelectra",
        "gptoss_gptoss20b-researchy-bm25",
    ]
    assert len(names) == 5


def test_a_question_is_split_by_its_hash(sample):
    def split_of(qid):
        number = int.from_bytes(hashlib.sha256(qid.encode()).digest()[:8], "big") % 100
        return "train" if number < 70 else "validation" if number < 80 else "test"

    parts = {split: asq.load("sample", split=split) for split in ("train", "validation", "test")}
    assert all({split_of(trace["qid"]) for trace in part} == {split} for split, part in parts.items())
    assert sum(map(len, parts.values())) == len(sample)


def test_a_dataset_turns_back_into_the_same_traces(sample):
    again = asq.load(sample.to_dataset())
    assert again.table.equals(sample.table)
    assert again.collection.id == "sample"


def test_the_sample_has_what_real_data_has(sample):
    audit = sample.audit()["count"]
    assert audit[["traces without a search", "traces without an answer", "searches with no results"]].min() > 0
    assert audit[["searches that repeat the previous query", "traces without a relevant document"]].min() > 0
    assert "made up" in repr(asq.replay(sample))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("qwen7b-hotpot-bm25", {}, "Did you mean qwen7b-hotpotqa-bm25"),
        ("no/such/folder", {}, "no such file or folder"),
        ("sample", {"split": "dev"}, "Unknown split 'dev'"),
        ("sample", {"collection": "beir/hotpotqa/tset"}, "Did you mean beir/hotpotqa/test"),
    ],
)
def test_a_wrong_name_suggests_the_right_one(tmp_path, monkeypatch, name, options, message):
    write_subset(tmp_path / "traces/hotpotqa-test/BM25_k3/search_r1/Qwen-7B")
    monkeypatch.setenv("ASQ_SOURCE", str(tmp_path))
    with pytest.raises(asq.AsqError, match=message):
        asq.load(name, **options)


def test_a_collection_of_other_questions_is_refused(tmp_path):
    with pytest.raises(asq.AsqError, match="has none of the questions"):
        asq.load("sample", collection=write_collection(tmp_path, {"a": "A"}, {"other": "?"}))


def edit(path, old, new):
    """An edit that keeps the file's size and modification time."""
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_edited_files_are_never_answered_from_the_cache(tmp_path):
    folder = write_subset(tmp_path / "subset", answers=[("q", "yes")], iter_queries=[("q", 0, "apple")])
    collection = write_collection(tmp_path / "c", {"d1": "apple", "d2": "lemon"}, {"q": "?"}, [("q", "d1", 1)])

    def recall():
        return asq.replay(asq.load(folder, collection=collection), "tantivy").summary["EvidenceRecall"].item()

    assert recall() == 1
    edit(folder / "iter_queries.tsv", "apple", "lemon")
    assert recall() == 0
    edit(collection / "qrels/test.tsv", "d1", "d2")
    assert recall() == 1
    edit(collection / "corpus.jsonl", "lemon", "melon")
    edit(collection / "corpus.jsonl", "apple", "lemon")
    assert recall() == 0


def own_dataset(*labels):
    qrels = [{"docno": 7, "label": label} for label in labels]
    return datasets.Dataset.from_list([{"qid": 1, "frames": [{"query": "a", "docnos": [7]}], "qrels": qrels}])


def test_a_users_data_set_counts_a_repeated_judgement_once():
    loaded = asq.load(own_dataset(1, 1))
    assert asq.replay(loaded).summary.loc["logged", ["SessionDCG", "nDCG@1"]].tolist() == [1, 1]
    assert "1" in loaded
    assert loaded["1"]["frames"][0]["thoughts"] == []
    with pytest.raises(asq.AsqError, match="exactly one label for the document '7'"):
        asq.load(own_dataset(1, 0))


def test_subsets_joined_into_one_data_set_are_refused(sample):
    parts = [sample.split(datasets.Split.TEST).to_dataset(), asq.load(own_dataset(1)).to_dataset()]
    with pytest.raises(asq.AsqError, match="joins several subsets"):
        asq.load(datasets.concatenate_datasets(parts))


def test_show_takes_the_qid_after_an_option(cli):
    status, out, _ = cli("show", "sample", "--split", "all", "q7")
    assert (status, out.split()[:2]) == (0, ["Trace", "q7"])
