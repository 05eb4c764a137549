"""`load_dataset`: subsets and logs as `datasets` configs."""

from typing import Any

import datasets

from asq_datasets.collection.catalogue import CollectionLike
from asq_datasets.errors import AsqError, unknown
from asq_datasets.files.cache import StrPath
from asq_datasets.sources.loading import find
from asq_datasets.sources.source import convert


def load_dataset(path: str, name: str | None = None, *args: Any, **options: Any) -> Any:
    """`datasets.load_dataset`, which also knows `"asq"` and `"drgym"`. Any other path is passed on unchanged.

    For those two, `split`, `streaming`, `revision`, `cache_dir` and `token` work as in `datasets`, and `source` and
    `collection` as in `asq.load`.
    """
    if path not in ("asq", "drgym"):
        return datasets.load_dataset(path, name, *args, **options)
    if path == "drgym" and name not in (None, "default", "drgym"):
        raise unknown("config of drgym", name, ["default"])
    if path == "asq" and name is None:
        raise AsqError('Name a config, as in load_dataset("asq", "qwen7b-hotpotqa-bm25"). `asq list` shows them all.')
    return _load_config("drgym" if path == "drgym" else str(name), *args, **options)


def _load_config(
    name: str,
    *,
    split: Any = None,
    streaming: bool = False,
    revision: str | None = None,
    cache_dir: StrPath | None = None,
    token: str | bool | None = None,
    source: StrPath | None = None,
    collection: CollectionLike | None = None,
) -> Any:
    found = find(name, collection=collection, source=source, revision=revision, cache_dir=cache_dir, token=token)
    converted = convert(found, cache_dir)
    info = converted.traces.dataset_info()
    splits = {
        name: datasets.Dataset.from_file(str(file), info=info, split=datasets.NamedSplit(name))
        for name, file in converted.files.items()
    }

    def select(spec: Any) -> Any:
        dataset = _select(splits, spec)
        return _stream(dataset) if streaming else dataset

    if split is None:
        return (datasets.IterableDatasetDict if streaming else datasets.DatasetDict)({n: select(n) for n in splits})
    if isinstance(split, dict):
        return datasets.DatasetDict({name: select(spec) for name, spec in split.items()})
    return [select(spec) for spec in split] if isinstance(split, list | tuple) else select(split)


def _select(splits: dict[str, datasets.Dataset], spec: Any) -> datasets.Dataset:
    """Apply a split expression such as `train[:10%]+test`."""
    spec = "+".join(splits) if str(spec) == "all" else str(spec)
    if spec in splits:
        return splits[spec]
    try:
        ranges = datasets.ReadInstruction.from_spec(spec).to_absolute({n: len(rows) for n, rows in splits.items()})
    except ValueError as error:
        raise unknown("split", spec, [*splits, "all"]) from error
    parts = [splits[part.splitname].select(range(part.from_, part.to)) for part in ranges if part.to > part.from_]
    return datasets.concatenate_datasets(parts) if parts else splits[ranges[0].splitname].select([])


def _stream(dataset: datasets.Dataset) -> datasets.IterableDataset:
    """A session's rows can lie anywhere in the source, so streaming reads the converted file from disk."""
    if len(dataset):
        return dataset.to_iterable_dataset(num_shards=1 + len(dataset) // 50_000)
    return datasets.IterableDataset.from_generator(_no_rows, features=dataset.features)


def _no_rows() -> Any:
    yield from ()
