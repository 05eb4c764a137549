"""Retrievers behind an HTTP API: Search-R1's retrieval server and DeepResearchGym's search."""

import base64
import json
import os
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pandas as pd
import polars as pl
import pyterrier as pt
import requests
from requests.adapters import HTTPAdapter, Retry

from asq_datasets.errors import AsqError, at_least_one, unknown
from asq_datasets.files.cache import digest
from asq_datasets.pipelines.rankings import as_ids
from asq_datasets.pipelines.store import storing
from asq_datasets.pipelines.stored import Engine, StoredRetriever

KEY_VARIABLE = "DRGYM_API_KEY"
RETRY = Retry(
    total=6,
    connect=1,
    backoff_factor=1,
    status_forcelist=[429, *range(500, 600)],
    allowed_methods=None,
    raise_on_status=False,
)
_TIMEOUT = (10, 300)  # Seconds to connect, and to wait for a reply.
_DRGYM = {  # corpus: its path, and the name there of each of our columns
    "clueweb22": ("/search", {"docno": "ClueWeb22-ID", "url_hash": "URL-hash", "url": "URL", "text": "Clean-Text"}),
    "fineweb": ("/fineweb/search", {"docno": "id", "url": "url", "text": "text"}),
}

Hits = list[tuple[dict[str, str], float]]


def search_r1_server(
    *, url: str = "http://127.0.0.1:8000", depth: int = 100, store: str | None = None
) -> pt.Transformer:
    """Results carry `title` and `text`. An address does not say which index is behind it, so results are stored only
    if `store` gives that index a name."""
    address = _checked(url).removesuffix("/retrieve") + "/retrieve"
    return RemoteRetriever(SearchR1(address, store), depth)


def drgym(
    *,
    corpus: str = "clueweb22",
    url: str = "https://clueweb22.us",
    depth: int = 100,
    concurrency: int = 4,
    store: str | None = "drgym",
) -> pt.Transformer:
    """Results carry `url`, `text` and, from ClueWeb22, `url_hash`. The key is read from `DRGYM_API_KEY`.

    Its corpora are fixed, so results are stored; another `store` starts afresh, and None stores nothing.
    """
    at_least_one(concurrency=concurrency)
    if corpus not in _DRGYM:
        raise unknown("DRGym corpus", corpus, _DRGYM)
    return RemoteRetriever(DRGym(_checked(url) + _DRGYM[corpus][0], store, corpus, concurrency), depth)


@dataclass(frozen=True)
class Service(Engine):
    """A result's `docno` is its whole document as JSON, so that the text is shared and stored with the ranking."""

    url: str = field(repr=False)
    store: str | None

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The fields of each document, `docno` first."""

    @abstractmethod
    def fetch(self, session: requests.Session, queries: list[str], depth: int) -> list[Hits]:
        """Each query's documents and scores, best first."""

    @property
    def key(self) -> object:
        return self.address, self.store

    @property
    def address(self) -> str:
        """The URL without any user name and password."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def search(self, queries: pl.Series, depth: int) -> pl.DataFrame:
        asked = {number: query for number, query in enumerate(queries) if query.strip()}  # Servers refuse a blank.
        with requests.Session() as session:
            session.mount(f"{urlsplit(self.url).scheme}://", HTTPAdapter(max_retries=RETRY))
            lists = self.fetch(session, list(asked.values()), depth) if asked else []
        rows = [
            (number, json.dumps(document), score)
            for number, hits in zip(asked, lists, strict=True)
            for document, score in hits[:depth]
        ]
        return pl.DataFrame(rows, {"search": pl.UInt32, "docno": pl.String, "score": pl.Float64}, orient="row")

    def call(self, session: requests.Session, method: str, read: Callable[[Any], Any], **request: Any) -> Any:
        """Errors have no cause attached, since the request in it would hold the key."""
        try:  # A redirect would take the key to another host.
            reply = session.request(method, self.url, timeout=_TIMEOUT, allow_redirects=False, **request)
        except requests.RequestException as error:
            raise AsqError(
                f"{self.address} did not answer ({type(error).__name__}). Check url= and the server."
            ) from None
        if reply.status_code != 200:
            raise AsqError(f"{self.address} answered {reply.status_code}: {self.refusal(reply)}")
        try:
            return read(reply.json())
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else type(error).__name__
            raise AsqError(
                f"The reply of {self.address} is not in the expected form ({problem}). Check url=."
            ) from None

    def refusal(self, reply: requests.Response) -> str:
        return reply.text[:200]


@dataclass(frozen=True)
class SearchR1(Service):
    batch_size = 128

    @property
    def columns(self) -> list[str]:
        return ["docno", "title", "text"]

    @property
    def settings(self) -> str:
        return f"the Search-R1 retrieval server at {self.address}"

    def fetch(self, session: requests.Session, queries: list[str], depth: int) -> list[Hits]:
        def hit(found: dict[str, Any]) -> tuple[dict[str, str], float]:
            title, _, text = found["document"]["contents"].partition("\n")
            return {"docno": str(found["document"]["id"]), "title": title, "text": text}, float(found["score"])

        def read(reply: dict[str, Any]) -> list[Hits]:
            return [list(map(hit, found)) for _, found in zip(queries, reply["result"], strict=True)]

        lists: list[Hits] = self.call(
            session, "POST", read, json={"queries": queries, "topk": depth, "return_scores": True}
        )
        return lists


@dataclass(frozen=True)
class DRGym(Service):
    corpus: str
    concurrency: int

    batch_size = 256

    @property
    def columns(self) -> list[str]:
        return list(_DRGYM[self.corpus][1])

    @property
    def settings(self) -> str:
        return f"DeepResearchGym's search of {self.corpus} at {self.address}"

    def fetch(self, session: requests.Session, queries: list[str], depth: int) -> list[Hits]:
        headers = {"X-API-Key": key} if (key := _api_key()) else {}

        def one(query: str) -> Hits:
            def read(reply: dict[str, Any]) -> Hits:
                # The API gives no scores, so they are made from the order.
                return [(self._document(found, query, n), -n) for n, found in enumerate(reply["results"], start=1)]

            hits: Hits = self.call(session, "GET", read, params={"query": query, "k": depth}, headers=headers)
            return hits

        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(one, queries))

    def refusal(self, reply: requests.Response) -> str:
        text = reply.text.replace(key, "[key]") if (key := _api_key()) else reply.text
        return text[:200] + (f" Set {KEY_VARIABLE} to a valid key." if reply.status_code in (401, 403) else "")

    def _document(self, encoded: str, query: str, rank: int) -> dict[str, str]:
        names = _DRGYM[self.corpus][1]
        if encoded == "":  # The server could not read it. It keeps its slot, under an id that nothing else has.
            return {name: "" if name in ("url", "text") else f"unreadable-{digest(query, rank)}" for name in names}
        found = json.loads(base64.b64decode(encoded))
        return {name: found[theirs] if name == "text" else str(found[theirs]).strip() for name, theirs in names.items()}


class RemoteRetriever(pt.Transformer):
    """Asks once for each distinct query of a batch, and for no more documents than are kept."""

    def __init__(self, service: Service, depth: int) -> None:
        self.service, self.stored = service, StoredRetriever(service, depth)
        self.share_key = self.stored.share_key

    def fuse_rank_cutoff(self, k: int) -> "RemoteRetriever":
        return RemoteRetriever(self.service, min(k, self.stored.depth))

    def transform(self, topics: pd.DataFrame) -> pd.DataFrame:
        with nullcontext() if self.service.store else storing(False):
            results = self.stored.transform(topics)
        fields = pl.Struct(dict.fromkeys(self.service.columns, pl.String))
        documents = as_ids(results["docno"]).str.json_decode(fields).struct.unnest().to_pandas()
        return results.assign(**documents)

    def __repr__(self) -> str:
        return self.service.settings


def _checked(url: str) -> str:
    if not isinstance(url, str) or not url.startswith(("http://", "https://")):
        raise AsqError("url= must start with http:// or https://, as in 'http://127.0.0.1:8000'.")
    return url.rstrip("/")


def _api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise AsqError(f"{KEY_VARIABLE} holds characters that cannot be sent in a header. Copy the key again.")
    return key
