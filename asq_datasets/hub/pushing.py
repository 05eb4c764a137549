"""`push`: add one config to a Hub repository, or replace it, in a single commit."""

import random
import re
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import huggingface_hub as hf
import pandas as pd
from huggingface_hub.errors import RepositoryNotFoundError

from asq_datasets.collection.catalogue import CollectionLike
from asq_datasets.errors import AsqError, unknown
from asq_datasets.files.cache import StrPath, home
from asq_datasets.files.repository import REPOSITORY_ID, Repository, hub_client, patiently, reason_for, status_of
from asq_datasets.hub.disclosure import check_rows, is_licensed, without_thoughts
from asq_datasets.hub.readme import README, readme_with
from asq_datasets.hub.storing import NAME, parquet_folder, write_parquet, write_tables
from asq_datasets.sources import release
from asq_datasets.sources.built import MANIFEST, Manifest
from asq_datasets.sources.loading import configs_of, load
from asq_datasets.traces.traces import Traces

if TYPE_CHECKING:
    import datasets

_ATTEMPTS = 8
_CONFLICTS = (409, 412)


@dataclass(frozen=True, eq=False)
class Pushed:
    """What a push did or, in a dry run, would do."""

    config: str
    changes: pd.DataFrame
    """A row per `path`: its `action` and `bytes`. Empty where the repository already had exactly this config."""
    card: str
    manifest: Manifest
    private: bool
    url: str | None = None
    """The commit or the pull request; None where none was made."""
    revision: str | None = None


@dataclass(frozen=True)
class _Staged:
    """A config on disk, in `local`, and its `folder` in the repository."""

    name: str
    folder: str
    local: Path
    manifest: Manifest


def push(
    subset: "StrPath | Traces | datasets.Dataset | datasets.DatasetDict",
    repo: str,
    *,
    name: str | None = None,
    layout: str = "parquet",
    license: str | None = None,
    thoughts: bool | None = None,
    public: bool = False,
    overwrite: bool = False,
    pr: bool = False,
    dry_run: bool = False,
    collection: CollectionLike | None = None,
    token: str | None = None,
) -> Pushed:
    """Publish a subset as one config of the Hub data set `repo` (`owner/name`), with its part of the card.

    Args:
        name: The config's name; by default, the subset's. With `layout="asq"`, `dataset/retriever/family/model`.
        layout: `parquet`, which plain `datasets` loads, or `asq`, upstream's TSV folders.
        license: The Hub's id for the licence of your traces, such as `cc-by-4.0`.
        thoughts: Whether to upload thoughts. By default, only where the corpus is not licensed.
        public: Create the repository as a public one. An existing repository's visibility is never changed.
        overwrite: Replace a config of the same name.
        pr: Open a pull request, and leave the main branch as it is.
        dry_run: Write nothing to the Hub.
    """
    if not re.fullmatch(REPOSITORY_ID, repo):
        raise AsqError(f"{repo!r} is not a Hub repository. Give it as owner/name.")
    traces = _publishable(load(subset, collection=collection), license, thoughts)
    check_rows(traces, token or hf.get_token())
    name, folder = _place(traces, name, layout)
    home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home(), prefix="push-") as scratch:
        if layout == "asq":
            manifest = write_tables(replace(traces, info={**traces.info, "folder": folder}), Path(scratch))
        else:
            manifest = write_parquet(traces, Path(scratch))
        staged = _Staged(name, folder, Path(scratch), manifest)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return _attempt(staged, repo, token, public=public, overwrite=overwrite, pr=pr, dry_run=dry_run)
            except AsqError:
                raise
            except Exception as error:  # The client raises its HTTP library's errors, whichever library that is.
                if status_of(error) not in _CONFLICTS or attempt == _ATTEMPTS:
                    raise _explained(error, repo, pr) from error
            time.sleep(random.uniform(0, 0.25 * attempt))  # Someone else committed first: start again from their card.
    raise AssertionError


def _publishable(traces: Traces, license: str | None, thoughts: bool | None) -> Traces:
    if traces.info.get("republish") is False:
        raise AsqError(
            f"{traces.name} may not be republished: the terms of its questions forbid it. `asq build` makes a copy for "
            "your own use."
        )
    if license is not None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", license):
            raise AsqError(f"{license!r} is not a licence id. Give the Hub's id in lower case, such as cc-by-4.0.")
        traces = replace(traces, info={**traces.info, "license": license})
    return traces if (not is_licensed(traces) if thoughts is None else thoughts) else without_thoughts(traces)


def _place(traces: Traces, name: str | None, layout: str) -> tuple[str, str]:
    """The config's name, and its folder in the repository."""
    if layout == "parquet":
        return name or traces.name, parquet_folder(name or traces.name)
    if layout != "asq":
        raise unknown("layout", layout, ["parquet", "asq"])
    folder = f"traces/{name}" if name else traces.info.get("folder") or ""
    if not re.fullmatch(f"traces(/{NAME}){{4}}", folder):
        raise AsqError(
            f"ASQ's layout needs a folder for {traces.name}. Give --name as dataset/retriever/family/model, "
            "such as hotpotqa-test/BM25_k3/search_r1/Qwen-7B."
        )
    return release.config_name(folder), folder


def _attempt(
    staged: _Staged, repo: str, token: str | None, *, public: bool, overwrite: bool, pr: bool, dry_run: bool
) -> Pushed:
    """Read the newest commit, and commit on top of exactly that one."""
    api = hub_client(token)
    try:
        info = patiently(api.dataset_info, repo, timeout=30)
    except RepositoryNotFoundError:
        if pr:
            raise
        if dry_run:
            return _plan(staged, Repository(repo, None, ()), private=not public, overwrite=overwrite)
        patiently(api.create_repo, repo, repo_type="dataset", private=not public, exist_ok=True)
        info = patiently(api.dataset_info, repo, timeout=30)
    parent = Repository(repo, None, (), token=token).at(info.sha, [file.rfilename for file in info.siblings or []])
    plan = _plan(staged, parent, private=bool(info.private), overwrite=overwrite)
    if dry_run:
        return plan
    if plan.changes.empty:
        parent.record()
        return replace(plan, revision=parent.revision)

    def operation(path: str, action: str) -> Any:
        if action == "delete":
            return hf.CommitOperationDelete(path)
        return hf.CommitOperationAdd(path, plan.card.encode() if path == README else staged.local / Path(path).name)

    actions = plan.changes["action"]
    commit = patiently(
        api.create_commit,
        repo,
        [operation(str(path), action) for path, action in actions.items()],
        commit_message=f"{'Replace' if staged.name in configs_of(parent) else 'Add'} {staged.name}",
        repo_type="dataset",
        parent_commit=parent.revision,
        create_pr=pr,
    )
    if not pr:  # Or loading the repository here would go on giving the commit first seen.
        parent.at(commit.oid, {*parent.files, *actions.index} - {*actions.index[actions == "delete"]}).record()
    return replace(plan, url=commit.pr_url or commit.commit_url, revision=commit.oid)


def _plan(staged: _Staged, parent: Repository, *, private: bool, overwrite: bool) -> Pushed:
    name, folder = staged.name, staged.folder
    if configs_of(parent).get(name, folder) != folder:
        raise AsqError(f"{parent.location} has a config {name!r} in {configs_of(parent)[name]}. Choose another --name.")
    new = {f"{folder}/{path.name}": path for path in sorted(staged.local.iterdir())}
    old = [file for file in parent.files if str(PurePosixPath(file).parent) == folder]
    card = readme_with(parent, name, staged.manifest)

    def differs(file: str, content: bytes) -> bool:
        return file not in parent.files or parent.fetch(file).read_bytes() != content

    # The manifest holds every file's hash.
    changed = differs(f"{folder}/{MANIFEST}", (staged.local / MANIFEST).read_bytes()) or set(old) != set(new)
    if changed and old and not overwrite:
        raise AsqError(
            f"{parent.location} already has a config {name!r}. Replace it with --overwrite, or choose another --name."
        )
    sizes = {file: path.stat().st_size for file, path in new.items()} if changed else {}
    if differs(README, card.encode()):
        sizes[README] = len(card.encode())
    rows: list[tuple[str, str, int | None]] = [
        (f, "replace" if f in parent.files else "add", n) for f, n in sizes.items()
    ]
    rows += [(file, "delete", None) for file in old if file not in new]
    changes = pd.DataFrame(rows, columns=["path", "action", "bytes"]).astype({"bytes": "Int64"}).set_index("path")
    return Pushed(name, changes, card, staged.manifest, private)


def _explained(error: Exception, repo: str, pr: bool) -> AsqError:
    status = status_of(error)
    if isinstance(error, RepositoryNotFoundError) and pr:
        advice = "A pull request needs a repository that exists, and that your token can see."
    elif status == 401:
        advice = "Log in with `hf auth login`, or put a token with write access in HF_TOKEN."
    elif status == 403:
        advice = "Your token may not write there. Use one that may, or open a pull request with --pr."
    elif pr:
        advice = "See whether the pull request was opened, and if not, run this again."
    else:
        advice = "A push arrives whole or not at all, so it is safe to run this again."
    return AsqError(f"Could not push to {repo} ({reason_for(error)}). {advice}")
