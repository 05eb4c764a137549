"""A pipeline as a list of stages, with each rank cut-off handed to the engine that can use it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import pandas as pd
import pyterrier as pt

_SEVERAL = (pt.Compose, type(pt.Transformer.identity() ** pt.Transformer.identity()))  # `**` has no public class.


@dataclass(frozen=True)
class Stage:
    """Stages with equal tokens give equal output for equal input: one object, or built-ins with the same settings."""

    token: Hashable
    transformer: pt.Transformer


def stages_of(pipeline: pt.Transformer, k: int | None = None, steps: int | None = None) -> list[Stage]:
    """The stages that give at least the pipeline's top `k`, for traces of at most `steps` searches.

    Unlike `(pipeline % k).compile()`, this adds no filter on `rank`, which would cut a pipeline that counts from 1
    one document short.
    """
    stages: list[Stage] = []
    for transformer in _flatten(pipeline):
        stages.append(Stage(_token(transformer), transformer))
        if isinstance(transformer, pt.RankCutoff):
            stages = _push(stages, transformer.k)
    stages = stages if k is None else _push(stages, k)
    if steps and (depth_read := getattr(stages[-1].transformer, "depth_read", None)):
        return [*_push(stages[:-1], depth_read(steps)), stages[-1]]
    return stages


def run_stages(stages: Sequence[Stage], frame: pd.DataFrame) -> pd.DataFrame:
    for stage in stages:
        frame = run_stage(stage, frame)
    return frame


def run_stage(stage: Stage, frame: pd.DataFrame) -> pd.DataFrame:
    """Many re-rankers fail on an empty frame, and a stage may edit its input, which a sibling also reads."""
    return stage.transformer.transform(frame.copy()) if len(frame) else frame


def uses_trace(pipeline: pt.Transformer) -> bool:
    """Whether any part asks for the trace's columns, also inside PyTerrier's operators."""
    sides = (
        pipeline if isinstance(pipeline, _SEVERAL) else [getattr(pipeline, side, None) for side in ("left", "right")]
    )
    inside = any(uses_trace(side) for side in sides if isinstance(side, pt.Transformer))
    return inside or bool(getattr(pipeline, "uses_trace", False))


def is_ours(transformer: pt.Transformer) -> bool:
    return isinstance(transformer, pt.RankCutoff) or type(transformer).__module__.startswith("asq_datasets.")


def may_keep_state(pipeline: pt.Transformer) -> bool:
    """Only a user's own stage can, which a fusion may hold as a member."""
    return any(
        not is_ours(part) or any(map(may_keep_state, getattr(part, "members", ()))) for part in _flatten(pipeline)
    )


def _flatten(pipeline: pt.Transformer) -> list[pt.Transformer]:
    return [part for inner in pipeline for part in _flatten(inner)] if isinstance(pipeline, pt.Compose) else [pipeline]


def _token(transformer: pt.Transformer) -> Hashable:
    if isinstance(transformer, pt.RankCutoff):
        return "cut-off", transformer.k
    return getattr(transformer, "share_key", None) or id(transformer)


def _push(stages: list[Stage], k: int) -> list[Stage]:
    if not stages:
        return stages
    *earlier, last = stages
    if isinstance(last.transformer, pt.RankCutoff):
        return [*_push(earlier, min(k, last.transformer.k)), last]
    fuse = getattr(last.transformer, "fuse_rank_cutoff", None)
    fused = fuse(k) if fuse else None
    if fused is None or fused is last.transformer:
        return stages
    if isinstance(fused, pt.Compose):  # A stage that keeps the order, such as a text loader, lets the cut-off by.
        return [*_push(earlier, k), last] if isinstance(fused[0], pt.RankCutoff) else stages
    return [*earlier, Stage(getattr(fused, "share_key", None) or (last.token, k), fused)]
