"""The cache under `ASQ_HOME`. An entry is named by everything it was made from, and appears whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from asq_datasets.errors import AsqError

StrPath = str | os.PathLike[str]


def home(cache_dir: StrPath | None = None) -> Path:
    return Path(cache_dir or os.environ.get("ASQ_HOME") or "~/.cache/asq-datasets").expanduser().absolute()


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def stamp(*paths: Path) -> str:
    """Changes whenever one of the files does. The inode's change time catches edits that restore size and mtime."""
    stats = [(path.resolve(), path.stat()) for path in paths]
    return digest([(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path` only if the block ends normally."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `folder` only if the block ends normally. One writer at a time."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AsqError(f"{folder} already exists and is not empty. Choose another folder, or remove it.")
    folder = folder.resolve()
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if folder.exists():
            folder.rmdir()
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def new_output(folder: Path) -> Iterator[Path]:
    """`new_folder` at a place that the user names. A second writer waits, finds the first's folder and is refused."""
    with FileLock(home() / "locks" / f"output-{digest(folder.resolve())}.lock"), new_folder(folder) as scratch:
        yield scratch


def cached(kind: str, key: object, build: Callable[[Path], None], cache_dir: StrPath | None = None) -> Path:
    """The folder that `build` fills for `key`. Of several processes that ask at once, one builds and the rest wait."""
    folder = home(cache_dir) / kind / digest(key)
    if not folder.exists():
        with FileLock(home(cache_dir) / "locks" / f"{kind}-{folder.name}.lock"):
            if not folder.exists():
                with new_folder(folder) as scratch:
                    build(scratch)
    return folder


def need_disk(size: float, purpose: str) -> None:
    home().mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(home()).free
    if free < size:
        raise AsqError(
            f"{purpose} needs about {size / 1e9:.2f} GB, but {home()} has {free / 1e9:.2f} GB free. "
            "Free some space, or point ASQ_HOME at a larger disk."
        )
