import json
import math
import os
import pickle
import subprocess
import sys

import pandas as pd
import pyterrier as pt
import pytest
from builders import write_collection

import asq_datasets as asq
from asq_datasets.pipelines.terrier import start_java

DOCUMENTS = {
    "an id/with spaces, longer than twenty letters": "Alien Covenant",
    "empty": "the of",
    "hit": "1 hit wonder hits",
    "power": "2 to the 10",
    "café": "Beyoncé sings",
    "filler": "green fields",
}


@pytest.fixture(scope="module")
def java():
    try:
        start_java()
    except asq.AsqError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return write_collection(tmp_path_factory.mktemp("terrier"), DOCUMENTS, {})


def python(*argv, **environment):
    command = [sys.executable, *map(str, argv)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jnius_config", None)
    with pytest.raises(asq.AsqError, match=r"pip install '\.\[terrier\]'"):
        asq.pipeline("terrier", "sample")


@pytest.mark.heavy
@pytest.mark.parametrize(("k1", "b"), [(1.2, 0.75), (0.3, 0.75), (1.2, 0.1), (2, 0)])
def test_scores_are_bm25_with_the_given_settings(java, collection, k1, b):
    # Six documents have 12 terms in all. "hit" stands twice in one of length 4.
    expected = math.log2(5.5 / 1.5) * 2 * (k1 + 1) / (2 + k1 * (1 - b + b * 4 / (12 / 6)))
    found = asq.pipeline("terrier", collection, k1=k1, b=b).search("hit")
    assert found[["docno", "score"]].values.tolist() == [["hit", pytest.approx(expected)]]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("query", "plain"),
    [
        ("Alien: Covenant", "alien covenant"),
        ("Alien:Covenant", "alien covenant"),
        ("#1 hit", "1 hit"),
        ("2^10", "2 10"),
        ('"covenant alien', "alien covenant"),
        ("+alien -hit", "alien hit"),
        ("#combine(wonder) end:0 applypipeline:off hits", "wonder hit"),
        ("Beyoncé\0\n😀", "beyonc"),
    ],
)
def test_every_query_is_plain_text(java, collection, query, plain):
    terrier = asq.pipeline("terrier", collection)
    ours = terrier.search(query)
    theirs = pt.terrier.Retriever(str(terrier.engine.folder), wmodel="BM25").search(plain)
    assert len(ours) and list(ours["docno"]) == [list(DOCUMENTS)[int(row)] for row in theirs["docno"]]
    assert list(ours["score"]) == pytest.approx(list(theirs["score"]))


@pytest.mark.heavy
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("query", ["", " ", "the of", "???", "東京", "123456789", "absent"])
def test_a_query_without_known_terms_finds_nothing(java, collection, query):
    terrier = asq.pipeline("terrier", collection)
    assert terrier.search(query).empty
    assert list(terrier(pd.DataFrame({"qid": ["a", "b"], "query": [query, "green"]}))["qid"]) == ["b"]


@pytest.mark.heavy
def test_rankings_are_those_of_terrier_used_as_asq_used_it(java, sample, tmp_path):
    """Over the text alone, 1,000 deep and then cut. The sample is full of ties, which must fall the same way."""
    documents = pd.read_json(sample.collection.folder / "corpus.jsonl", lines=True).rename(columns={"_id": "docno"})
    index = pt.terrier.IterDictIndexer(str(tmp_path)).index(documents.to_dict("records"))
    searches = sample.searches()
    theirs = (pt.terrier.rewrite.tokenise() >> pt.terrier.Retriever(index, wmodel="BM25") % 3)(searches)
    ours = (pickle.loads(pickle.dumps(asq.pipeline("terrier", "sample"))) % 3).compile()(searches)
    assert ours[["qid", "docno", "rank"]].values.tolist() == theirs[["qid", "docno", "rank"]].values.tolist()


@pytest.mark.heavy
def test_depth_may_pass_terriers_default_of_1000(java, tmp_path):
    collection = write_collection(tmp_path, {f"d{n}": "red" if n < 1100 else "blue" for n in range(2500)}, {})
    assert len(asq.pipeline("terrier", collection, depth=1050).search("red")) == 1050


@pytest.mark.heavy
def test_the_jvm_keeps_off_stdout(java, collection, home):
    script = f"import asq_datasets as asq; print(asq.pipeline('terrier', {str(collection)!r}).search('hit').to_json())"
    assert json.loads(python("-c", script).stdout)["docno"] == {"0": "hit"}


@pytest.mark.heavy
@pytest.mark.parametrize("missing", ["java", "jars"])
def test_missing_java_or_jars_is_one_clear_error(java, tmp_path, missing):
    (tmp_path / "run.py").write_text(
        "import pyterrier as pt\nfrom asq_datasets.cli.main import main\npt.java.mavenresolver.offline()\nmain()"
    )
    environment = {"java": {"JAVA_HOME": str(tmp_path)}, "jars": {"TERRIER_VERSION": "0.1"}}[missing]
    done = python(tmp_path / "run.py", "replay", "sample", "--pipeline", "terrier", **environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("asq: Terrier could not start") and "Java 11" in done.stderr
    assert len(done.stderr.splitlines()) == 1
