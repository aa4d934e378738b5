"""YAML as nested `Section`s that remember where each key was written.

Scalars stay text until the schema says what they are. YAML's own guesses would turn `3e-4` into a
string, a behavior called `No` into false, and the run id `010` into 8.
"""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from envs_api.errors import TiltyardError

log = logging.getLogger(__name__)

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 32, 200_000
_CHARACTERS_PER_VALUE = 64  # longer text counts as several

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "timestamp", "value")
}
#: Sections that null switches off. Any other section left empty changes nothing.
_SWITCHES = {"memory", "self_play", "behavioral_cloning", "early_stopping", "evaluation", "sweep"}
_RANGES = {"choice", "uniform", "log_uniform", "int_uniform"}


class SettingsError(TiltyardError):
    pass


class Quoted(str):
    """A Python environment's argument that was written in quotes, and so is text."""

    __slots__ = ()


class Section(dict[str, Any]):
    """A mapping with the place, such as "config.yaml, line 3", of each of its keys."""

    def __init__(self, values: Mapping[str, Any] | None = None, place: str = "") -> None:
        super().__init__(values or {})
        self.place: str = values.place if isinstance(values, Section) else place
        self.places: dict[str, str] = dict(values.places) if isinstance(values, Section) else {}

    def place_of(self, key: str) -> str:
        return self.places.get(key, self.place)

    def put(self, key: str, value: Any, place: str) -> None:
        self[key], self.places[key] = value, place

    def pick(self, keys: Iterable[str]) -> "Section":
        picked = Section(place=self.place)
        for key in keys:
            if key in self:
                picked.put(key, self[key], self.place_of(key))
        return picked


def read_file(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(
            f"Cannot read the configuration {path}: {error.strerror}. Check the path; "
            f"relative ones start at {Path.cwd()}."
        ) from error
    if len(data) > MAX_BYTES:
        raise SettingsError(f"{path} is over the limit of 1 MiB. Is it really a configuration?")
    content = _parse(data, str(path), numbered=True)
    if not isinstance(content, Section):
        problem = "is empty" if content is None else "is not a mapping of settings"
        raise SettingsError(f"{path} {problem}. A configuration starts with `behaviors:`.")
    return content


def read_assignment(text: str, behaviors: Iterable[str] = ()) -> Section:
    """`dotted.key=value` as nested sections. The names in `behaviors` may contain dots."""
    dotted, equals, value = text.partition("=")
    place = f"--set {dotted}"
    keys = split_key(dotted, behaviors)
    if not equals or not all(keys):
        raise SettingsError(f"--set {text}: write it as dotted.key=value.")
    parsed = _parse(value.encode(errors="replace"), place, numbered=False)
    # In a file, a signal with nothing under it has its defaults. Nobody types null to mean that.
    if parsed is None and value.strip() and keys[-2:-1] == ["reward_signals"]:
        parsed = False
    return nest(keys, parsed, place)


def split_key(dotted: str, behaviors: Iterable[str]) -> list[str]:
    for name in behaviors:
        if dotted.startswith(prefix := f"behaviors.{name}."):
            return ["behaviors", name, *dotted.removeprefix(prefix).split(".")]
    return dotted.strip().split(".")


def nest(keys: list[str], value: Any, place: str) -> Section:
    return Section({keys[0]: nest(keys[1:], value, place) if keys[1:] else value}, place)


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> Section:
    """`layer` over `base`: mappings are merged, and other values replaced."""
    merged, layer = Section(base), Section(layer)
    merged.place = merged.place or layer.place
    for key, value in layer.items():
        old = merged.get(key)
        if isinstance(old, Mapping) and value is None and key not in _SWITCHES:
            continue
        if isinstance(old, Mapping) and isinstance(value, Mapping) and not _other_kind(old, value):
            value = merge(old, value)
        merged.put(key, value, layer.place_of(key))
    return merged


def _other_kind(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """A curriculum, sampler or range of another type replaces the old, rather than amending it."""
    if old.keys() & _RANGES and new.keys() & _RANGES:
        return True
    kinds = ["curriculum" in side or side.get("sampler_type") for side in (old, new)]
    return all(kinds) and kinds[0] != kinds[1]


def _parse(data: bytes, origin: str, *, numbered: bool) -> Any:
    try:
        _check_limits(data, origin)
        documents = [
            _Builder(origin, numbered).build(node, origin)
            for node in yaml.compose_all(data, _Loader)
        ]
    except yaml.MarkedYAMLError as error:
        raise SettingsError(_explain_syntax(error, data, origin)) from error
    except yaml.YAMLError as error:
        raise SettingsError(
            f"{origin} is not UTF-8 or UTF-16 text, or has a control character at byte "
            f"{getattr(error, 'position', 0)}. Save it as UTF-8."
        ) from error
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise SettingsError(
            f"{origin} holds several YAML documents. Remove the `---` between them."
        )
    return documents[0] if documents else None


def _explain_syntax(error: yaml.MarkedYAMLError, data: bytes, origin: str) -> str:
    mark = error.problem_mark or error.context_mark
    line = mark.line if mark else 0
    problem = " ".join(filter(None, [error.problem, error.context]))
    if re.search(rb"^[ \0]*\t", data, re.MULTILINE):
        remedy = "Indent with spaces, not tabs."
    elif "escape" in problem or "hex" in problem:
        remedy = "Put a Windows path in single quotes, or none."
    else:
        remedy = "Check the indentation, colons and quotes on this line and the one before."
    return f"{origin}, line {line + 1}: this is not valid YAML ({problem}). {remedy}"


def _check_limits(data: bytes, origin: str) -> None:
    """Measure the document with its aliases expanded, before anything is built from it."""
    values, deepest = 0, [0]  # the greatest depth reached inside each open collection
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, tuple[int, int]] = {}  # size and height
    for event in yaml.parse(data, _Loader):
        size, height = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            size, height = 0, deepest.pop() - len(opened)
            anchored[anchor] = values - before, height
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise SettingsError(
                    f"{origin}: the alias *{event.anchor} is inside its own anchor."
                )
            size, height = anchored.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // _CHARACTERS_PER_VALUE
            anchored[event.anchor] = size, 0
        values += size
        deepest[-1] = max(deepest[-1], len(opened) + height)
        if deepest[-1] > MAX_DEPTH:
            raise SettingsError(f"{origin} is nested deeper than the limit of {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise SettingsError(
                f"{origin} expands to more than the limit of {MAX_VALUES:,} values."
            )


class _Builder:
    def __init__(self, origin: str, numbered: bool) -> None:
        self._origin, self._numbered = origin, numbered
        self._untyped = False  # within a section that has no schema to say what its values are

    def _place(self, node: yaml.Node) -> str:
        return (
            f"{self._origin}, line {node.start_mark.line + 1}" if self._numbered else self._origin
        )

    def build(self, node: yaml.Node, place: str) -> Any:
        if node.tag == _TAG + "null":
            return None
        if node.tag not in _PLAIN_TAGS:
            raise SettingsError(
                f"{self._place(node)}: the tag {node.tag} is not allowed. Remove it."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, self._place(item)) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._section(node, place)
        return Quoted(node.value) if self._untyped and getattr(node, "style", None) else node.value

    def _section(self, node: yaml.MappingNode, place: str) -> Section:
        section, stated = Section(place=place), set()
        for key_node, value_node in node.value:
            key, where = key_node.value, self._place(key_node)
            if not isinstance(key, str):
                raise SettingsError(f"{where}: a key must be a plain name.")
            outer, self._untyped = self._untyped, self._untyped or key in ("env_args", "wrappers")
            value, self._untyped = self.build(value_node, where), outer
            if key_node.tag == _TAG + "merge":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, Section):
                        raise SettingsError(f"{where}: `<<` needs an alias of a mapping.")
                    for name in (name for name in source if name not in section):
                        section.put(name, source[name], source.place_of(name))
                continue
            if key in stated:
                earlier = section.place_of(key)
                log.warning(
                    "%s: '%s' is a duplicate, and replaces that at %s.", where, key, earlier
                )
            stated.add(key)
            section.put(key, value, where)
        return section
