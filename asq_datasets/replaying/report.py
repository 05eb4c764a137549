"""The result of a replay. Each table is pandas, and is computed when first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import polars as pl
import pyterrier as pt

from asq_datasets.display import Displayed
from asq_datasets.errors import AsqError, unknown
from asq_datasets.pipelines.catalogue import describe
from asq_datasets.pipelines.stages import may_keep_state
from asq_datasets.replaying.measures import Measure
from asq_datasets.replaying.population import Population
from asq_datasets.replaying.scoring import Scores
from asq_datasets.replaying.validity import departures, first_and_later, mean_over_traces, overlap, repeats
from asq_datasets.traces.traces import Traces

LOGGED = "logged"


@dataclass(frozen=True, eq=False, repr=False)
class Report(Displayed):
    population: Population
    k: int
    measures: list[Measure]
    scores: Mapping[str, Scores]
    pipelines: Mapping[str, pt.Transformer]
    why_no_logged: str | None = None
    context: bool = False
    scheduler: str | None = None

    @property
    def traces(self) -> Traces:
        """The traces behind each mean."""
        return self.population.traces

    @property
    def left_out(self) -> dict[str, int]:
        """The number of other traces, each under the first reason that applies."""
        return self.population.left_out

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per pipeline, a column per measure, and `traces`."""
        rows = {
            name: {measure: values.mean() for measure, values in scores.by_trace.items()} | {"traces": len(self.traces)}
            for name, scores in self.scores.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("pipeline")

    @cached_property
    def per_trace(self) -> pd.DataFrame:
        """`pipeline`, `trace` and the measures."""
        ids = self.traces.columns("qid").select(trace="qid")
        parts = [ids.select(pl.lit(name).alias("pipeline"), "trace", **s.by_trace) for name, s in self.scores.items()]
        return pl.concat(parts).to_pandas()

    @cached_property
    def by_step(self) -> pd.DataFrame:
        """Over the traces that reach a step: trace measures up to it, and step measures at it."""
        parts = []
        for name, scores in self.scores.items():
            steps = scores.judged.steps
            counts = np.bincount(steps)[1:]
            means = {measure: np.bincount(steps, values)[1:] / counts for measure, values in scores.by_search.items()}
            parts.append(
                pd.DataFrame({"pipeline": name, "step": np.arange(len(counts)) + 1, "traces": counts, **means})
            )
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def first_and_later(self) -> pd.DataFrame:
        """Step 1, which is on-policy, apart from later steps: what they add to a trace measure, or their mean."""
        return first_and_later(self.scores, self.measures)

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """The Jaccard similarity of each two rows' documents: per search, then within traces, then over them."""
        names, judged = list(self.scores), [scores.judged for scores in self.scores.values()]
        matrix = np.eye(len(names))
        for i, j in zip(*np.triu_indices(len(names), 1), strict=True):
            matrix[i, j] = matrix[j, i] = mean_over_traces(judged[i], overlap(judged[i], judged[j]))
        return pd.DataFrame(matrix, pd.Index(names, name="pipeline"), names)

    @cached_property
    def departures(self) -> pd.DataFrame:
        """How many traces first get a ranking other than the logged one at each `step`; null for never."""
        parts = [pd.DataFrame({"pipeline": name, "step": steps}) for name, steps in self._departures.items()]
        counts = pd.concat(parts).groupby(["pipeline", "step"]).size().reset_index(name="traces")
        return counts.assign(step=counts["step"].astype("Int64").replace(0, pd.NA))

    @cached_property
    def validity(self) -> pd.DataFrame:
        """Each pipeline against the logged rankings. A search is on-policy up to and at the first departure."""
        rows = {}
        for name, first in self._departures.items():
            judged = self.scores[name].judged
            same = overlap(judged, self.scores[LOGGED].judged)
            on_policy = (first[judged.rows] == 0) | (judged.steps <= first[judged.rows])
            rows[name] = {
                "overlap": mean_over_traces(judged, same),
                "overlap at step 1": same[judged.steps == 1].mean(),
                "departs at step 1": (first == 1).mean(),
                "never departs": (first == 0).mean(),
                "on-policy searches": mean_over_traces(judged, on_policy),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("pipeline")

    @cached_property
    def speed(self) -> pd.DataFrame:
        """Queries per second and latency. This runs each pipeline again, on a sample and without stored results."""
        from asq_datasets.replaying.timing import speed

        rows = {
            name: speed(self.traces, pipeline, self.k, context=self.context, id_column=self.population.id_column)
            for name, pipeline in self.pipelines.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("pipeline")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """`pipeline`, `measure`, and the `mean` with its 95% t interval over traces, `low` to `high`."""
        from asq_datasets.replaying.statistics import interval

        rows = [(name, m, *interval(v)) for name, scores in self.scores.items() for m, v in scores.by_trace.items()]
        return pd.DataFrame(rows, columns=["pipeline", "measure", "mean", "low", "high"])

    def compare(self, baseline: str = LOGGED) -> pd.DataFrame:
        """`delta` (pipeline minus baseline), its 95% interval, and `p` from a paired t-test over traces.

        `p` is Holm-corrected across the pipelines for each measure; the intervals are not.
        """
        from asq_datasets.replaying.statistics import compare

        self._scores(baseline)
        return compare(self.by_measure, baseline)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """The judged share of the subset's traces, and of the documents that each row retrieved."""
        from asq_datasets.replaying.assessing import coverage

        return coverage(self)

    @cached_property
    def assessability(self) -> pd.DataFrame:
        """For each measure, how well these traces tell these pipelines apart."""
        from asq_datasets.replaying.assessing import assessability

        return assessability(self)

    @cached_property
    def organic(self) -> pd.DataFrame:
        """Each pipeline on the agent's searches and on the human questions. This retrieves for the questions."""
        from asq_datasets.replaying.assessing import organic_means

        return organic_means(self)

    @cached_property
    def organic_agreement(self) -> pd.DataFrame:
        """For each measure, Kendall's tau between the pipelines' order on the agent's searches and on the questions."""
        from asq_datasets.replaying.assessing import organic_agreement

        return organic_agreement(self)

    @cached_property
    def unrepeatable(self) -> list[str]:
        """The pipelines that rank a trace otherwise the second time, so that a second run says nothing of the first."""
        options = {"context": self.context, "id_column": self.population.id_column}
        suspects = {name: pipeline for name, pipeline in self.pipelines.items() if may_keep_state(pipeline)}
        return [name for name, p in suspects.items() if not repeats(self.scores[name].judged, p, **options)]

    def rankings(self, name: str) -> pd.DataFrame:
        """One row's results: `qid`, `trace`, `step`, `docno` and `rank` (from 0, as in PyTerrier)."""
        run = self._scores(name).judged.run
        searches = self.traces.search_table(ids=True).select("qid", "trace", pl.col("step").cast(pl.Int64))
        return searches[run["search"]].with_columns(run["docno"], run["rank"].cast(pl.Int64) - 1).to_pandas()

    @property
    def by_measure(self) -> dict[str, dict[str, np.ndarray]]:
        return {str(m): {name: s.by_trace[str(m)] for name, s in self.scores.items()} for m in self.measures}

    @property
    def notes(self) -> list[str]:
        """What a reader needs beside the numbers."""
        others = "; ".join(f"{reason}: {count:,}" for reason, count in self.left_out.items() if count)
        notes = [
            f"{self.traces.name}, k={self.k}: means over {len(self.traces):,} of "
            f"{len(self.population.everything):,} traces{f' (left out: {others})' if others else ''}."
        ]
        if self.traces.info.get("made_up"):
            notes.append("This subset is made up: its scores show the software, not the retrievers.")
        if revision := self.traces.info.get("revision"):
            notes.append(f"Revision: {revision}")
        if self.why_no_logged:
            notes.append(f"There is no {LOGGED!r} row, as {self.why_no_logged}.")
        notes += [f"{name}: {describe(pipeline)}" for name, pipeline in self.pipelines.items()]
        if self.pipelines:
            notes.append("Replay is off-policy: queries after step 1 were written for the logged results.")
        return notes

    def shown(self) -> dict[str, pd.DataFrame]:
        return {"Summary": self.summary, "Step 1 apart from later steps": self.first_and_later}

    def _scores(self, name: str) -> Scores:
        if name == LOGGED and self.why_no_logged:
            raise AsqError(f"{self.traces.name} has no {LOGGED!r} row, as {self.why_no_logged}.")
        if name not in self.scores:
            raise unknown("pipeline in this report", name, self.scores)
        return self.scores[name]

    @cached_property
    def _departures(self) -> dict[str, np.ndarray]:
        logged = self._scores(LOGGED).judged
        if not self.pipelines:
            raise AsqError("There is no pipeline to set against the logged rankings. Replay one.")
        return {name: departures(self.scores[name].judged, logged) for name in self.pipelines}
