"""YAML as people type it: read strictly, checked against a schema, and edited in place."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from reen_jax.errors import InputError, unknown

MAX_BYTES = 10_000_000
MAX_DEPTH = 20

_INT, _FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"
_NUMBER_LIKE = (_INT, _FLOAT, "tag:yaml.org,2002:timestamp")


class _Loader(yaml.CSafeLoader):
    """Reads numbers as YAML 1.2 does (`1e-3` is one, `064` is 64) and refuses repeated keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's way to configure a loader)
        first: [rule for rule in rules if rule[0] not in _NUMBER_LIKE]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            key.tag = "tag:yaml.org,2002:str"  # a scene may be called 001, and a parameter "on"
        return super().construct_mapping(node, deep)


def _construct_int(_: Any, node: yaml.Node) -> int:
    return int(node.value, 16 if "x" in node.value.lower() else 10)


_Loader.add_implicit_resolver(_INT, re.compile(r"^[-+]?(\d+|0[xX][0-9a-fA-F]+)$"), list("-+0123456789"))
_Loader.add_implicit_resolver(_FLOAT, re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), list("-+.0123456789"))
_Loader.add_constructor(_INT, _construct_int)


def _check_size(content: bytes) -> None:
    """Bounds nesting and the expansion of aliases before anything is built."""
    event: Any
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    count = 0
    for event in yaml.parse(content, _Loader):
        count += sizes.get(event.anchor, MAX_BYTES) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_nodes.pop()
            sizes[anchor] = count - count_at_start
        if len(open_nodes) > MAX_DEPTH or count > MAX_BYTES:
            problem = "an alias is undefined, or aliases or nesting go too deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def read(path: Path) -> dict[str, Any]:
    """Reads a YAML or JSON file that holds a mapping."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB; is it the right file?")
    content = path.read_bytes()
    try:
        _check_size(content)
        mapping = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(
            f"{path}, line {line}: {error.problem}. Write `key: value`, indent with spaces, "
            "and put Windows paths and text with braces in single quotes."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8.") from None
    if not isinstance(mapping, dict):
        raise InputError(f"{path}: expected lines of `key: value`, with a space after each colon.")
    return mapping


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = pydantic.BeforeValidator(_lower)
Positive = Annotated[float, pydantic.Field(gt=0)]


class Schema(pydantic.BaseModel):
    """A mapping with known keys, in any letter case. A key left empty takes its default."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _match_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        matched = {}
        for key, value in given.items():
            name = re.sub(r"[-\s]+", "_", str(key).strip().lower())
            if name not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            if name in matched:
                raise ValueError(f"{key!r} is given twice; keep one")
            matched[name] = value
        return {name: value for name, value in matched.items() if value is not None}


SchemaT = TypeVar("SchemaT", bound=Schema)


def validate(schema: type[SchemaT], content: Any, source: object) -> SchemaT:
    """Checks `content` against `schema`; the first fault becomes one line that names `source`."""
    try:
        return schema.model_validate(content)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] not in ("value_error", "missing"):
            message += f", not {fault['input']!r:.60}"
        raise InputError(f"{source}: {where + ': ' if where else ''}{message}") from None


def dump(content: Any) -> str:
    return yaml.dump(content, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=110)


def edit(original: bytes, wanted: Mapping[str, Any]) -> bytes:
    """Rewrites only the values of `original` that differ from `wanted`: comments and layout stay.

    Where no such edit gives `wanted` (a key is new, a changed value is shared through an alias, the
    file is UTF-16), the whole mapping is written afresh.
    """
    text = original.decode("utf-8-sig", errors="replace")
    changes: dict[tuple[int, int], str] = {}

    def visit(node: Any, old: Any, new: Any) -> None:
        if old == new:
            return
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                visit(value, old.get(key.value), new.get(key.value))
        elif isinstance(node, yaml.SequenceNode):
            for items in zip(node.value, old, new, strict=False):
                visit(*items)
        else:
            quote = node.style if isinstance(node, yaml.ScalarNode) and isinstance(new, str) else None
            changes[node.start_mark.index, node.end_mark.index] = dump([new]).strip()[1:-1].join([quote or ""] * 2)

    try:
        visit(yaml.compose(text, _Loader), yaml.load(text, _Loader), wanted)
        for (start, end), replacement in sorted(changes.items(), reverse=True):
            text = text[:start] + replacement + text[end:]
        if yaml.load(text, _Loader) == wanted:
            return text.encode()
    except yaml.YAMLError:
        pass
    return dump(wanted).encode()
