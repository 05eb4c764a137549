"""Records (questions, documents) from a file that may be JSON Lines or delimited text."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from asq_datasets.errors import AsqError
from asq_datasets.files.tables import Column, read_json_lines, scan_table

BATCH_ROWS = 20_000


def is_json_lines(path: Path) -> bool:
    return Path(path.name.removesuffix(".gz")).suffix.lower() in {".jsonl", ".ndjson", ".json"}


def scan_records(path: Path, columns: Sequence[Column]) -> Iterator[pl.DataFrame]:
    """Yield batches of `id` and `text` columns."""
    if not is_json_lines(path):
        yield from scan_table(path, columns)
        return
    rows = ([field(record, column, path, line) for column in columns] for line, record in read_json_lines(path))
    while batch := list(islice(rows, BATCH_ROWS)):
        yield pl.DataFrame(
            dict(zip((c.name for c in columns), zip(*batch, strict=True), strict=True)),
            schema={c.name: pl.String for c in columns},
        )


def field(record: dict[str, Any], column: Column, path: Path, line: int) -> str | None:
    """One `id` or `text` field of a JSON object, as a string. A whole number is its digits."""
    value = None
    for name in (column.name, *column.aliases):
        if (value := record.get(name)) is not None:
            break
    if value is None and column.optional:
        return None
    if type(value) is int:
        return str(value)
    if not isinstance(value, str) or (column.kind == "id" and not value.strip()):
        names = " or ".join(repr(name) for name in (*column.aliases, column.name))
        filled = [name for name in record if record[name] is not None]
        found = f"it has {filled[:10]}" if value is None else f"found {value!r:.60}"
        raise AsqError(f"{path}, line {line}: the object needs {names} as text; {found}.")
    if not value.isascii():  # JSON can spell half of a surrogate pair, which Arrow cannot hold.
        value = value.encode(errors="replace").decode()
    return value.strip() if column.kind == "id" else value
