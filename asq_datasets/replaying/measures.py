"""Trace measures. R is the relevant set, U the union of the trace's rankings, j the step and i the rank (both from 1),
and g the label at a relevant document's first sighting in the trace."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import ir_measures
import numpy as np
import polars as pl

from asq_datasets.errors import AsqError, unknown
from asq_datasets.pipelines.rankings import slot
from asq_datasets.replaying.judging import Judged


@dataclass(frozen=True, repr=False)
class TraceMeasure:
    """`up_to` gives, for each search, the measure of its trace up to and including that step.

    The measure is greatest where the sum of `gain`, an expression of a first sighting's `step`, `rank` and `label`, is.
    """

    name: str
    up_to: Callable[[Judged], np.ndarray] = field(compare=False)
    gain: pl.Expr | None = field(compare=False)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


Measure = TraceMeasure | ir_measures.Measure
TRACE_MEASURES: dict[str, TraceMeasure] = {}


def _measure(gain: pl.Expr | None) -> Callable[[Callable[[Judged], np.ndarray]], TraceMeasure]:
    def declare(up_to: Callable[[Judged], np.ndarray]) -> TraceMeasure:
        measure = TRACE_MEASURES[up_to.__name__] = TraceMeasure(up_to.__name__, up_to, gain)
        object.__setattr__(measure, "__doc__", up_to.__doc__)
        return measure

    return declare


_ONE = pl.lit(1.0)
_DISCOUNT = 1 / ((1 + pl.col("step").log(4)) * (1 + pl.col("rank").log(2)))
_DCG = pl.col("label") * _DISCOUNT
_B, _P = 0.64, 0.86
_NEXT_STEP, _NEXT_RANK = (_P - _B * _P) / (1 - _B * _P), _B * _P
_RBP = (1 - _P) * _NEXT_STEP ** (pl.col("step") - 1.0) * _NEXT_RANK ** (pl.col("rank") - 1.0) * pl.col("label")


@_measure(gain=_ONE)
def EvidenceRecall(judged: Judged) -> np.ndarray:
    """|U ∩ R| / |R|: the share of the evidence that the agent got to see."""
    return judged.found / judged.relevant


@_measure(gain=_ONE)
def AnyFound(judged: Judged) -> np.ndarray:
    """1 if U ∩ R is not empty."""
    return (judged.found > 0).astype(float)


@_measure(gain=_ONE)
def AllFound(judged: Judged) -> np.ndarray:
    """1 if R ⊆ U."""
    return (judged.found == judged.relevant).astype(float)


@_measure(gain=_DCG)
def SessionDCG(judged: Judged) -> np.ndarray:
    """Σ g / ((1 + log₄ j)(1 + log₂ i)): TREC Dynamic Domain's form of Järvelin et al. (2008)."""
    return judged.so_far(judged.sightings, _DCG)


@_measure(gain=_DCG)
def NormSessionDCG(judged: Judged) -> np.ndarray:
    """SessionDCG over that of the best placing of R in the trace's slots: k for each search, filled or not."""
    by_trace, profiles = judged.profiles
    labels = profiles.explode("labels").filter(pl.col("labels") > 0).with_columns(place=slot("profile"))
    most = int(judged.relevant.max())  # The best placing of n documents uses no step or rank beyond n.
    steps = pl.Series("steps", np.minimum(judged.steps, most))
    cases = pl.DataFrame([pl.Series("profile", by_trace[judged.rows]), steps])
    grid = pl.DataFrame({"step": np.arange(1, steps.to_numpy().max() + 1)})
    grid = grid.join(pl.DataFrame({"rank": np.arange(1, min(judged.k, most) + 1)}), how="cross")
    grid = grid.select("step", discount=_DISCOUNT).sort("discount", descending=True)
    slots = pl.concat(
        grid.filter(pl.col("step") <= n)
        .head(most)
        .select("discount", steps=pl.lit(n, pl.Int64))
        .with_row_index("place", 1)
        for n in steps.unique()
    )
    placed = cases.unique().join(labels, on="profile").join(slots, on=["steps", "place"])
    best = placed.sort("place").group_by("profile", "steps").agg(best=(pl.col("labels") * pl.col("discount")).sum())
    return (
        SessionDCG.up_to(judged) / cases.join(best, on=["profile", "steps"], maintain_order="left")["best"].to_numpy()
    )


@_measure(gain=_RBP)
def SessionRBP(judged: Judged) -> np.ndarray:
    """(1 − p) Σ ((p − bp) / (1 − bp))^(j − 1) (bp)^(i − 1) g, with b = 0.64 and p = 0.86 (Lipani et al. 2019)."""
    return judged.so_far(judged.sightings, _RBP)


@_measure(gain=None)
def Novelty(judged: Judged) -> np.ndarray:
    """|U| over the number of documents shown; 0 if none was. It needs no qrels."""
    new = judged.so_far(judged.shown, pl.struct("row", "docno").is_first_distinct())
    return new / np.maximum(judged.running(judged.lengths), 1)


def parse_measures(measures: Iterable[Measure | str] | Measure | str | None, k: int) -> list[Measure]:
    """The measures as objects, each once; by default EvidenceRecall, AllFound, SessionDCG and nDCG@k."""
    if measures is None:
        return [EvidenceRecall, AllFound, SessionDCG, ir_measures.nDCG @ k]
    given = [measures] if isinstance(measures, Measure | str) else measures
    return list(dict.fromkeys(_parse(measure, k) for measure in given))


def _parse(given: Measure | str, k: int) -> Measure:
    if isinstance(given, TraceMeasure):
        return given
    if not isinstance(given, ir_measures.Measure | str):
        raise AsqError(f"{given!r} is not a measure. Give one such as EvidenceRecall or nDCG@3, or its name.")
    if given in TRACE_MEASURES:
        return TRACE_MEASURES[str(given)]
    try:
        measure = ir_measures.parse_measure(given)  # type: ignore[arg-type]
        measure.validate_params()
        ir_measures.evaluator([measure], {"1": {"1": 1}})
    except NameError:
        raise unknown("measure", str(given), [*TRACE_MEASURES, *ir_measures.measures.registry]) from None
    except (AssertionError, ValueError, TypeError) as error:
        reason = "it needs a cut-off, as in P@3" if "param cutoff" in str(error) else " ".join(str(error).split())
        reason = re.sub(r"invalid param (\w+)=<object .*", r"it needs the parameter \1", reason)
        raise AsqError(f"ir_measures cannot compute {given}: {reason}") from None
    cutoff = measure.params.get("cutoff", 1)
    if not 1 <= cutoff <= k:
        raise AsqError(
            f"{measure} does not fit k={k}, the documents kept per search. Raise k, or use a cut-off of 1 to {k}."
        )
    if "iteration" in ir_measures.qrel_inputs([measure]):
        raise AsqError(f"{measure} needs judgements by subtopic, which traces do not have.")
    return measure
