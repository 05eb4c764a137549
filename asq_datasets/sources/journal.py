"""Read the folders that `asq collect` and `asq import` write."""

from pathlib import Path

from asq_datasets.collection.base import Collection
from asq_datasets.sources.source import Source


def is_run(folder: Path) -> bool:
    return False


def open_run(folder: Path, collection: Collection | None) -> Source:
    raise NotImplementedError
