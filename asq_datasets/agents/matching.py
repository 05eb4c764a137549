"""Find the ids of documents that a transcript shows only as text."""

from collections.abc import Sequence

import polars as pl

from asq_datasets.agents.transcripts import Passage
from asq_datasets.collection.corpus import Corpus

_KEY_LETTERS = 64


def docnos_of(passages: Sequence[Passage], corpus: Corpus) -> list[str | None]:
    """The one document whose text starts as the passage's does, or None.

    Only letters and digits are compared, which gets past quoting, spacing and HTML entities. Of several, a whole match
    comes before a cut one, and then a title spelt the same. A passage never matches a document with another title.
    """
    shown = pl.DataFrame(list(passages), {"title": pl.String, "text": pl.String}, orient="row").with_row_index("at")
    shown = shown.pipe(_comparable).with_columns(key=pl.col("text").str.head(_KEY_LETTERS))
    candidates = pl.concat(_candidates(batch, shown) for batch in corpus.batches("Matching documents"))
    best = candidates.filter(pl.col("fit") == pl.col("fit").max().over("at")).filter(pl.col("at").is_unique())
    return shown.join(best, on="at", how="left", maintain_order="left")["docno"].to_list()


def _candidates(batch: pl.DataFrame, shown: pl.DataFrame) -> pl.DataFrame:
    keyed = batch.with_columns(key=_bare(pl.col("text").str.head(8 * _KEY_LETTERS)).str.head(_KEY_LETTERS))
    pairs = _comparable(keyed.join(shown, on="key", how="semi")).join(shown, on="key", suffix="_shown")
    same_title = (pl.col("title") == pl.col("title_shown")) | (pl.col("title") == "") | (pl.col("title_shown") == "")
    fitting = pairs.filter(same_title, pl.col("text").str.starts_with(pl.col("text_shown")))
    whole, spelt_alike = (pl.col(name) == pl.col(f"{name}_shown") for name in ("text", "spelling"))
    return fitting.select("at", "docno", fit=2 * whole.cast(pl.Int8) + spelt_alike.cast(pl.Int8))


def _comparable(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(_bare(pl.col("title", "text")), spelling="title")


def _bare(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(r"&(?:amp|quot|lt|gt|apos|#39);|[^\p{L}\p{N}]", "")
