"""Load, replay and analyse the searches that LLM agents make.

Names are imported on first use, so that importing the package and `asq --help` stay instant.
"""

import importlib
from typing import Any

_EXPORTS = {
    "errors": ["AsqError"],
    "traces.traces": ["Traces"],
    "sources.loading": ["load", "list_subsets"],
    "sources.configs": ["load_dataset"],
    "pipelines.catalogue": ["pipeline"],
    "pipelines.stored": ["by_query", "by_pair"],
    "pipelines.context": ["AddQuestion", "AddThought", "DropSeen"],
    "replaying.replay": ["replay"],
    "replaying.report": ["Report"],
    "replaying.measures": [
        "EvidenceRecall", "AnyFound", "AllFound", "SessionDCG", "NormSessionDCG", "SessionRBP", "Novelty",
    ],
    "tuning.tune": ["tune"],
    "tuning.scorecard": ["scorecard"],
    "behaviour.analysis": ["analyze"],
    "behaviour.moves.labelling": ["label"],
    "behaviour.sessions.grouping": ["sessionize"],
    "behaviour.sessions.continuity": ["Continuity"],
    "behaviour.moves.labels": ["read_labels"],
    "behaviour.moves.agreement": ["agreement"],
    "agents.agent": ["Agent"],
    "agents.protocols": ["TagProtocol"],
    "agents.collecting": ["collect"],
    "agents.importing": ["import_traces"],
    "agents.recording": ["Recorder"],
    "reports.exporting": ["export"],
    "reports.page": ["write_report"],
    "hub.building": ["build"],
    "hub.pushing": ["push"],
    "hub.providers": ["register_ir_datasets"],
}  # fmt: skip
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
