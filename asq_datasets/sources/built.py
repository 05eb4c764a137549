"""Read the Parquet configs that `asq build` and `asq push` write."""

from collections.abc import Iterable
from pathlib import Path

from asq_datasets.collection.base import Collection
from asq_datasets.files.repository import Repository
from asq_datasets.sources.source import Source


def config_folders(files: Iterable[str]) -> dict[str, str]:
    return {}


def is_config(folder: Path) -> bool:
    return False


def open_config(repository: Repository, name: str, collection: Collection | None) -> Source:
    raise NotImplementedError


def open_folder(folder: Path, collection: Collection | None) -> Source:
    raise NotImplementedError
