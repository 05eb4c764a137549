"""Read a search log with DRGym's columns."""

from pathlib import Path

from asq_datasets.collection.base import Collection
from asq_datasets.files.repository import Repository
from asq_datasets.sources.source import Source

HUB_REPOSITORY = "cx-cmu/deepresearchgym-agentic-search-logs"


def open_release(repository: Repository, collection: Collection | None) -> Source:
    raise NotImplementedError


def open_file(path: Path, collection: Collection | None) -> Source:
    raise NotImplementedError
