"""An append-only file of JSON lines that survives `kill -9`: a record counts once its line end is on disk."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from asq_datasets.errors import AsqError


def read_journal(path: Path) -> Iterator[dict[str, Any]]:
    """The whole records, the settings first. A writer may be at work."""
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.endswith(b"\n"):
                try:
                    yield json.loads(line)
                except ValueError:
                    raise AsqError(f"{path}, line {number}: not valid JSON. Remove that line to go on.") from None


class Journal:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, record: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()


@contextmanager
def open_journal(path: Path, settings: Mapping[str, Any]) -> Iterator[Journal]:
    """Start a journal or resume it. Refuses a second writer, and settings other than those on its first line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise AsqError(f"Another process is writing {path}. Wait for it, or write somewhere else.") from None
    try:
        with path.open("a+b") as file:
            file.seek(0)
            first, wanted = file.readline(), json.dumps(settings).encode() + b"\n"
            if first.endswith(b"\n") or not wanted.startswith(first):
                _check_settings(path, first, json.loads(wanted))
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            journal = Journal(file)
            if not first.endswith(b"\n"):
                journal.append(settings)
            yield journal
            os.fsync(file.fileno())
    finally:
        lock.release()


def _check_settings(path: Path, line: bytes, wanted: dict[str, Any]) -> None:
    try:
        stored = dict(json.loads(line))
    except (ValueError, TypeError):
        raise AsqError(f"{path} exists and is not a file that this command wrote. Write somewhere else.") from None
    changed = [key for key in {**wanted, **stored} if stored.get(key) != wanted.get(key)]
    if changed:
        changes = "; ".join(f"{key} was {stored.get(key)!r:.80}, now {wanted.get(key)!r:.80}" for key in changed[:5])
        raise AsqError(
            f"{path} was started with other settings ({changes}). Use the same ones, or write somewhere else."
        )
