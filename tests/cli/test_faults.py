"""A real process is stopped, or runs out of disk, at each stage of the main job. The next run must be right."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from asq_datasets.pipelines.catalogue import default_pipeline

pytestmark = pytest.mark.heavy
COMMAND = ["replay", "sample", "--pipeline", default_pipeline(), "tantivy(depth=5)", "--format", "json"]

# Sends itself the signal just before the nth entry of the cache would appear.
STOPPED = """
import os, sys
from asq_datasets.cli.main import main
left, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))
def watch(event, args):
    global left
    if event == "os.rename" and str(args[0]).endswith(".partial") and (left := left - 1) == 0:
        os.kill(os.getpid(), number)
sys.addaudithook(watch)
main()
"""
# A limit on file size makes writes fail midway, in native libraries too, as a full disk does.
FULL = """
import resource, sys
from asq_datasets.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
main()
"""


def start(*argv, command=COMMAND):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-B", *map(str, argv), *command], text=True, env=os.environ, **pipes)


@pytest.fixture(scope="module")
def expected():
    return start("-m", "asq_datasets").communicate()[0]


@pytest.mark.parametrize(
    ("nth", "number"), [*((n, signal.SIGKILL) for n in range(1, 8)), (1, signal.SIGINT), (3, signal.SIGINT)]
)
def test_a_stopped_run_leaves_nothing_that_reads_as_complete(expected, home, cli, nth, number):
    process = start("-c", STOPPED, nth, int(number))
    out, err = process.communicate()
    assert (process.returncode, out) == (130 if number == signal.SIGINT else -number, "")
    assert "Traceback" not in err
    assert cli(*COMMAND)[:2] == (0, expected)


@pytest.mark.parametrize("done", [[], ["show", "sample"], ["analyze", "sample"]], ids=["load", "corpus", "index"])
def test_a_full_disk_is_one_message_and_leaves_nothing_that_reads_as_complete(expected, home, cli, done):
    assert not done or cli(*done)[0] == 0
    process = start("-c", FULL, 4_000, command=["replay", "sample", "--pipeline", "tantivy"])
    out, err = process.communicate(timeout=120)
    assert (process.returncode, out, "Traceback" in err) == (1, "", False), err
    assert cli(*COMMAND)[:2] == (0, expected)


def test_pisa_which_ignores_write_errors_is_not_started_on_a_full_disk(home, cli, monkeypatch):
    pytest.importorskip("pyterrier_pisa")
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1_000))
    status, _, err = cli(*COMMAND)
    assert (status, "The PISA index needs about" in err) == (1, True)
    assert not list((home / "indexes").iterdir())


def test_processes_share_one_cache(expected, home):
    processes = [start("-m", "asq_datasets") for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [expected] * 3
    assert len(list((home / "traces").iterdir())) == 1
