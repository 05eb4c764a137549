"""The built-in pipelines by name, and the text that names a pipeline on the command line."""

import ast
import importlib
import importlib.util
import inspect
import re
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import pyterrier as pt

from asq_datasets.collection.catalogue import CollectionLike, open_collection
from asq_datasets.errors import AsqError, unknown
from asq_datasets.files.cache import stamp
from asq_datasets.pipelines.stages import is_ours, stages_of

PipelineLike: TypeAlias = pt.Transformer | str
Pipelines: TypeAlias = Mapping[str, PipelineLike] | Sequence[PipelineLike] | PipelineLike

# Each is a function or class whose keyword arguments are its settings. One that has `collection` is given it.
BUILT_IN = {
    "pisa": "pisa:pisa",
    "tantivy": "tantivy:tantivy",
    "terrier": "terrier:terrier",
    "monoelectra": "neural:monoelectra",
    "cross-encoder": "neural:cross_encoder",
    "dense": "neural:dense",
    "fusion": "fusion:fusion",
    "search-r1-server": "remote:search_r1_server",
    "drgym": "remote:drgym",
    "add-question": "context:AddQuestion",
    "add-thought": "context:AddThought",
    "drop-seen": "context:DropSeen",
}


def default_pipeline() -> str:
    return "pisa" if importlib.util.find_spec("pyterrier_pisa") else "tantivy"


def pipeline(name: str, collection: CollectionLike | None = None, **settings: Any) -> pt.Transformer:
    """A built-in pipeline as a plain transformer, to compose with `>>`.

    `name` may also be what `--pipeline` takes: `pisa(k1=1.2)`, `file.py:object`, or several joined by `>>`, of
    which the last takes the settings.
    """
    return make_checked(maker(name, collection), settings, name)


def make_checked(make: Callable[..., Any], settings: Mapping[str, Any], name: str) -> pt.Transformer:
    _check_settings(make, settings, name)
    try:
        return _checked(make(**settings), name)
    except (AsqError, OSError):
        raise
    except Exception as error:
        raise AsqError(f"Could not make the pipeline {name}: {type(error).__name__}: {error}") from error


def maker(text: str, collection: CollectionLike | None) -> Callable[..., pt.Transformer]:
    """The function that makes a named pipeline from its settings."""
    *earlier, last = text.split(">>")
    if earlier:
        return _after(pipeline(">>".join(earlier), collection), maker(last, collection))
    name, settings = _parse(text.strip())
    found = _from_file(name) if re.search(r"\.py(:|$)", name) else _built_in(name)
    if isinstance(found, pt.Transformer) or not callable(found):
        found = partial(_checked, found, name)
    if "collection" in inspect.signature(found).parameters:
        if collection is None:
            raise AsqError(f"The pipeline {name} needs collection= (--collection): an ir_datasets id or a BEIR folder.")
        found = partial(found, collection=open_collection(collection))
    _check_settings(found, settings, name)
    return partial(found, **settings)


def _after(first: pt.Transformer, make: Callable[..., pt.Transformer]) -> Callable[..., pt.Transformer]:
    return wraps(make)(lambda **settings: first >> _checked(make(**settings), "after >>"))


def _check_settings(make: Callable[..., Any], settings: Mapping[str, Any], name: str) -> None:
    parameters = inspect.signature(make).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings:
            if key not in parameters or key == "collection":
                raise unknown(f"setting of {name}", key, set(parameters) - {"collection"})


def named_pipelines(pipelines: Pipelines | None, collection: CollectionLike | None) -> dict[str, pt.Transformer]:
    """Whatever `replay` accepts, as names and transformers."""
    named = with_names(pipelines).items()
    return {name: pipeline(p, collection) if isinstance(p, str) else _checked(p, name) for name, p in named}


def with_names(pipelines: Any) -> dict[str, Any]:
    if pipelines is None or isinstance(pipelines, Mapping):
        return {str(name): given for name, given in (pipelines or {}).items()}
    given = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
    return {p if isinstance(p, str) else f"pipeline {n}": p for n, p in enumerate(given, start=1)}


def describe(transformer: pt.Transformer) -> str:
    """The settings of a built-in. Other stages go by their class alone, since a repr may hold a key or a path."""
    parts = [stage.transformer for stage in stages_of(transformer)]
    return " >> ".join(repr(part) if is_ours(part) else type(part).__name__ for part in parts)


def _checked(found: Any, name: str, /) -> pt.Transformer:
    if not isinstance(found, pt.Transformer):
        raise AsqError(
            f"The pipeline {name} is a {type(found).__name__}, not a PyTerrier transformer. "
            "Wrap a function of a DataFrame in pt.apply.generic()."
        )
    return found


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    match = re.fullmatch(r"([\w-]+|.+\.py:\w+)(\(.*\))", text)
    if not match:
        return text, {}
    try:
        call = ast.parse(f"f{match[2]}", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return match[1], {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError):
        pass
    raise AsqError(f"Cannot read the settings in {text!r}. Write them as in pisa(k1=1.2, b=0.75), with text in quotes.")


def _built_in(name: str) -> Any:
    if name not in BUILT_IN:
        raise unknown("pipeline", name, BUILT_IN, "Your own is given as file.py:object.")
    module, attribute = BUILT_IN[name].split(":")
    return getattr(importlib.import_module(f"asq_datasets.pipelines.{module}"), attribute)


def _from_file(name: str) -> Any:
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise AsqError(f"The pipeline {name!r} should be file.py:object, and the file must exist.")
    names = _run_file(Path(file).resolve(), stamp(Path(file)))
    if attribute not in names:
        raise unknown(f"object in {file}", attribute, (n for n in names if not n.startswith("_")))
    return names[attribute]


@cache
def _run_file(path: Path, version: str) -> dict[str, Any]:
    """Once per version of the file, so that its pipelines can share a first stage. It may import its neighbours."""
    sys.path.insert(0, str(path.parent))
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        raise AsqError(f"{path} failed as it was run: {type(error).__name__}: {error}") from error
