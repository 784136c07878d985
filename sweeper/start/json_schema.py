"""The JSON Schema of a YAML file, for editors."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from simcore.config import Deployment
from simcore.config.base import Section
from simcore.config.fields import is_searchable, sections
from sweeper.space import Domain
from sweeper.space.settings import Settings

PRESET = (
    "`recommend` only. `default` searches every legal worker of 1 to 16 GPUs, in any number within the budget; a list "
    "of mappings names the shapes; `false` leaves each key below to its own value or domain."
)


def json_schema() -> dict[str, Any]:
    """One schema for both kinds of file: a search is a deployment with domains and two more sections."""
    roots: list[type[BaseModel]] = [Deployment, Settings, Domain]
    definitions = models_json_schema([(root, "validation") for root in roots])[1]["$defs"]
    for model in _reachable(roots):
        properties = definitions[model.__name__]["properties"]
        for name, text in _docstrings(model).items():
            properties[name]["description"] = text
        for name, field in model.model_fields.items():
            entry = properties[name]
            entry.pop("title", None)
            if is_searchable(field):
                _also_allow(entry, {"$ref": "#/$defs/Domain"})
        for name, inert in model.unsupported.items() if issubclass(model, Section) else ():
            properties[name] = {"enum": [None, *inert], "deprecated": True, "description": "Not supported by Sweeper."}

    shapes = {"type": "array", "items": {"$ref": "#/$defs/Parallelism"}}
    preset = {"anyOf": [{"enum": ["default", False, {}]}, shapes], "description": PRESET}
    definitions["Parallelism"]["properties"]["preset"] = preset
    by_backend = {"type": "object", "additionalProperties": {"type": ["string", "null"]}}
    _also_allow(definitions["Engine"]["properties"]["backend_version"], by_backend)

    root: dict[str, Any] = definitions.pop("Deployment")
    root["properties"] |= definitions.pop("Settings")["properties"]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Sweeper deployment or search"}
    return root | head | {"$defs": definitions}


def _reachable(roots: list[type[BaseModel]]) -> list[type[BaseModel]]:
    found = list(roots)
    for model in found:
        found += dict.fromkeys(one for f in model.model_fields.values() for one in sections(f) if one not in found)
    return found


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """The text under each field. Pydantic would read these at import, and so slow the start of every command."""
    found = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        definition = ast.parse(inspect.getsource(owner)).body[0]
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def _also_allow(entry: dict[str, Any], other: dict[str, Any]) -> None:
    rule = {key: entry.pop(key) for key in list(entry) if key not in ("description", "default")}
    entry["anyOf"] = [rule, other]
