"""A repository's README.md: the header from which `datasets` learns the configs, our card, and people's own text."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml

from asq_datasets.errors import AsqError
from asq_datasets.files.repository import REPOSITORY_ID, Repository
from asq_datasets.hub.cards import licence_ids, render_card
from asq_datasets.sources.built import MANIFEST, Manifest, config_folders, read_manifest

README = "README.md"
BEGIN = "<!-- asq-datasets renders everything from here to its closing comment. Write your own text outside. -->"
END = "<!-- end of what asq-datasets renders -->"

_HEADER = re.compile(r"\s*---\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_DATA_FILES = {".parquet", ".arrow", ".csv", ".tsv", ".json", ".jsonl"}


def readme_with(repository: Repository, name: str, manifest: Manifest) -> str:
    """The repository's README once it holds this config too. Everything that is not ours is kept."""
    folders = config_folders(repository.files)
    # The one being replaced is read too, so that what a later release stored is never overwritten by this one.
    before = {other: read_manifest(repository, folder) for other, folder in folders.items()}
    manifests = dict(sorted({**before, name: manifest}.items()))
    header, text = _read(repository)
    header = _without_removed(header, repository.files)
    if manifest["layout"] == "parquet":
        _check_neighbours(repository, header, name, folders)
    stored = {name: manifest for name, manifest in manifests.items() if manifest["layout"] == "parquet"}
    if stored:
        header["configs"] = _merged(header.get("configs"), [_config(*item) for item in stored.items()])
        header["dataset_info"] = _merged(header.get("dataset_info"), [_dataset_info(*item) for item in stored.items()])
    current = licence_ids(manifests)
    withdrawn = [licence for licence in licence_ids(before) if licence not in current]
    licences = [*_listed(header.get("license")), *current]
    if licences := list(dict.fromkeys(licence for licence in licences if licence not in withdrawn)):
        header["license"] = licences if len(licences) > 1 else licences[0]
    else:
        header.pop("license", None)
    header = {"task_categories": ["text-retrieval"], "tags": ["agentic-search"], **header}

    repo = repository.location if re.fullmatch(REPOSITORY_ID, repository.location) else None
    block = f"{BEGIN}\n\n{render_card(manifests, repo)}\n{END}"
    if BEGIN in text or END in text:
        head, _, rest = text.partition(BEGIN)
        if END not in rest:
            raise AsqError(
                f"{repository.location}/{README} has only one of the two comments that asq-datasets puts around its "
                "part, so your text cannot be told from ours. Remove that comment with our part, and run this again."
            )
        text = head + block + rest.partition(END)[2]
    else:
        text = f"{text.rstrip() or '# Searches made by LLM agents'}\n\n{block}\n"
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True, width=10**6)}---\n{text}"


def _read(repository: Repository) -> tuple[dict[str, Any], str]:
    if README not in repository.files:
        return {}, ""
    try:
        text = repository.fetch(README).read_text("utf-8-sig")
        match = _HEADER.match(text)
        header = dict(yaml.safe_load(match[1]) or {}) if match else {}
        for key in ("configs", "dataset_info"):
            if not all(isinstance(entry, dict) for entry in _listed(header.get(key))):
                raise ValueError(f"{key} is not a list of mappings")
    except AsqError:
        raise
    except (yaml.YAMLError, ValueError, TypeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise AsqError(
            f"{repository.location}/{README} is not UTF-8 text with a valid YAML header ({reason}). Mend it first."
        ) from None
    return header, text[match.end() :] if match else text


def _without_removed(header: dict[str, Any], files: tuple[str, ...]) -> dict[str, Any]:
    """Drop the entries of our configs whose folder was deleted: one missing file can stop every config from loading."""
    removed = {
        entry.get("config_name")
        for entry in _listed(header.get("dataset_info"))
        if str(entry.get("description")).startswith('{"collection"')
        and f"data/{entry.get('config_name')}/{MANIFEST}" not in files
    }
    keys = [key for key in ("configs", "dataset_info") if removed and key in header]
    return header | {key: [e for e in _listed(header[key]) if e.get("config_name") not in removed] for key in keys}


def _check_neighbours(repository: Repository, header: dict[str, Any], name: str, folders: Mapping[str, str]) -> None:
    """Refuse where a new entry would take away a data set that someone else put in the repository."""
    entries = _listed(header.get("configs"))
    ours = {*folders.values(), *(f"data/{other}" for other in folders)}
    if name not in folders and any(entry.get("config_name") == name for entry in entries):
        raise AsqError(
            f"{repository.location} has a config {name!r} that asq-datasets did not write. Choose another name."
        )
    paths = (PurePosixPath(file.removesuffix(".gz")) for file in repository.files)
    others = [
        path
        for path in paths
        if path.suffix in _DATA_FILES and path.parts[0] not in ("traces", "collection") and str(path.parent) not in ours
    ]
    if others and not entries:
        raise AsqError(
            f"{repository.location} has other data ({others[0]}), which `datasets` would stop finding once "
            f"{README} lists a config. List that data under `configs:` there, or publish somewhere else."
        )


def _config(name: str, manifest: Manifest) -> dict[str, Any]:
    files = [
        {"split": split, "path": [f"data/{name}/{file}" for file in shards]}
        for split, shards in manifest["splits"].items()
    ]
    return {"config_name": name, "data_files": files}


def _dataset_info(name: str, manifest: Manifest) -> dict[str, Any]:
    """`datasets` hands the description on, so `asq.load` can tell its data set's collection and terms."""
    description = json.dumps({"collection": manifest["collection"], "info": manifest["info"]})
    return {"config_name": name, "description": description}


def _merged(present: Any, ours: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Entries keep their place, and any key that was added by hand, such as `default: true`."""
    entries = {entry.get("config_name", "default"): entry for entry in _listed(present)}
    for entry in ours:
        entries[entry["config_name"]] = {**entries.get(entry["config_name"], {}), **entry}
    return list(entries.values())


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
