"""YAML text to plain values and back, refusing what PyYAML would silently misread or choke on."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import yaml

from simcore.errors import ConfigError
from simcore.limits import MAX_YAML_DEPTH, MAX_YAML_VALUES

try:
    from yaml import CSafeDumper as SafeDumper
    from yaml import CSafeLoader as SafeLoader
except ImportError:
    from yaml import SafeDumper, SafeLoader  # type: ignore[assignment]

_TAG = "tag:yaml.org,2002:"
_LAYOUT_SPACE = re.compile(r"^[ \t\xa0-]+|[:,] *\xa0[ \xa0]*", re.MULTILINE)


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_repeats(node, "")
        return super().construct_document(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        # YAML 1.1 reads 0100 as 64, and 1:30 as 90.
        if ":" in node.value or re.match(r"[-+]?0[0-9_]", node.value):
            raise _refusal(f"{node.value} is ambiguous; write a plain number, or quote it as text", node.start_mark)
        if len(node.value) > 40:
            raise _refusal("this number is too long", node.start_mark)
        return self.construct_yaml_int(node)


_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)


class _Dumper(SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def parse_yaml(text: str, source: str) -> Any:
    """The value of a one-document text, with each alias a copy of its own."""
    # Text pasted from a web page is often laid out with no-break spaces, which YAML takes as part of the key.
    text = _LAYOUT_SPACE.sub(lambda space: space[0].replace("\xa0", " "), text)
    try:
        _check_size(text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain(error, text, source)) from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise ConfigError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
    if len(documents) > 1:
        raise ConfigError(f"{source}: holds {len(documents)} YAML documents; keep one, and remove the `---` between")
    return _unshared(documents[0]) if documents else None


def dump_yaml(raw: Mapping[str, Any]) -> str:
    return yaml.dump(dict(raw), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _explain(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    problem = error.problem or "not valid YAML"
    if error.context and error.context_mark and error.context_mark.line != line:
        problem += f" {error.context} from line {error.context_mark.line + 1}"
    if re.match(r" *\t", "".join(text.split("\n")[line : line + 1])):
        problem = "YAML is indented with spaces; replace the tabs"
    elif isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        problem = f"not valid YAML: {problem}; check the indentation, quotes and brackets"
    return f"{source}, line {line + 1}: {problem}"


def _check_size(text: str) -> None:
    """Measures the document from its events, as a few nested aliases can stand for billions of values."""
    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # the values and the depth that an alias adds
    open_nodes: list[tuple[str | None, int]] = []
    deepest = [0]  # reached inside each open node
    for event in yaml.parse(text, SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored or any(event.anchor == anchor for anchor, _ in open_nodes):
                raise _refusal(f"`*{event.anchor}` names no earlier, finished anchor", event.start_mark)
            values += anchored[event.anchor][0]
            deepest[-1] = max(deepest[-1], len(open_nodes) + anchored[event.anchor][1])
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            anchored[event.anchor] = (1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            deepest.append(len(open_nodes))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            reached = deepest.pop()
            anchored[anchor] = (values - before, reached - len(open_nodes))
            deepest[-1] = max(deepest[-1], reached)
        if deepest[-1] > MAX_YAML_DEPTH:
            raise _refusal(f"nesting is over the limit of {MAX_YAML_DEPTH} levels", event.start_mark)
        if values > MAX_YAML_VALUES:
            raise _refusal(f"over the limit of {MAX_YAML_VALUES:,} values, aliases expanded", event.start_mark)


def _refuse_repeats(node: yaml.Node, path: str) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item, path)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[Hashable, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal("a key must be a plain name; check the braces", key.start_mark)
            if key.value in lines:
                raise _refusal(f"`{path}{key.value}` repeats line {lines[key.value]}; keep one", key.start_mark)
            lines[key.value] = key.start_mark.line + 1
            _refuse_repeats(value, f"{path}{key.value}.")


def _unshared(value: Any) -> Any:
    """Without this, `--set` on one role would also edit a role that is its alias."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value
