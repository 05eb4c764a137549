"""Where an agent's first prompt comes from."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from asq_datasets import AsqError
from asq_datasets.agents import prompts
from asq_datasets.agents.prompts import Pinned, fill, hash_of, read_prompt


@pytest.fixture
def files(tmp_path, monkeypatch, home):
    """A folder that stands in for GitHub."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(prompts, "RAW_FILES", f"http://127.0.0.1:{server.server_port}")
        yield tmp_path
        server.shutdown()


def test_a_pinned_prompt_is_fetched_once_and_never_run(files):
    (files / "agent.py").write_text('raise SystemExit\nPROMPT = f"""Think.\\r\\n \\\nQuestion: {question}"""')
    pinned = Pinned("agent.py", hash_of("Think.\r\n Question: "))
    assert pinned.text() == "Think.\r\n Question: "
    (files / "agent.py").unlink()
    assert pinned.text() == "Think.\r\n Question: "


@pytest.mark.parametrize("file, message", [("agent.py", "does not hold the prompt"), ("gone.py", "Could not fetch")])
def test_any_other_text_is_refused(files, file, message):
    (files / "agent.py").write_text('PROMPT = "Edited"')
    with pytest.raises(AsqError, match=f"{message}.*--prompt"):
        Pinned(file, hash_of("Original")).text()


def test_an_empty_prompt_file_is_refused(tmp_path):
    (tmp_path / "prompt.txt").write_text("\n")
    with pytest.raises(AsqError, match="is empty"):
        read_prompt(tmp_path / "prompt.txt", raw=False)


@pytest.mark.parametrize("mark", ["", "{question}"])
@pytest.mark.parametrize("form", ["Think.\nQ: %s", "Think.\nQ: %s\n", "\ufeffThink.\r\nQ: %s\r\n"])
def test_a_prompt_file_is_the_same_from_any_editor(tmp_path, form, mark):
    (tmp_path / "prompt.txt").write_bytes((form % mark).encode())
    prompt = read_prompt(tmp_path / "prompt.txt", raw=False)
    assert fill(prompt, " Why {not} ", question_mark=True) == "Think.\nQ: Why {not}?\n"
