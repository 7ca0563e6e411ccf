"""Reads a Module's `spec.config` into a dataclass.

Readers are made when the guest is built, so a type that cannot be read fails the build and a reconcile pays little.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints

from ._errors import Error
from ._values import Json, camel_case, dump

Reader: TypeAlias = Callable[[Json, str], object]
"""Takes a JSON value and the path that it is at."""

_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    NoneType: "null",
    list: "a list",
    dict: "an object",
}


def reader(hint: object, known: dict[type, Reader] | None = None) -> Reader:
    known = {} if known is None else known
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint in (Any, object):
        return lambda value, _: value
    if isinstance(hint, type) and hint in (str, int, float, bool, NoneType):
        return lambda value, path: _expect(hint, value, path)
    if origin in (Union, UnionType):
        # Null comes last, so that the complaint about an optional value is that of its type.
        return _any_of([reader(each, known) for each in sorted(arguments, key=lambda each: each is NoneType)])
    if origin is Literal:
        return _one_of([(each, each) for each in arguments])
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _one_of([(each.value, each) for each in hint])
    if origin in (list, Sequence):
        item = reader(arguments[0] if arguments else Any, known)
        return lambda value, path: [item(each, f"{path}[{n}]") for n, each in enumerate(_expect(list, value, path))]
    if origin in (dict, Mapping) and arguments[:1] in ((), (str,)):
        entry = reader(arguments[1] if arguments else Any, known)
        return lambda value, path: {k: entry(v, _join(path, k)) for k, v in _expect(dict, value, path).items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return known.get(hint) or _record(hint, known)
    raise TypeError(f"a config cannot hold a {hint}: use JSON's types, Literal, Enum or a dataclass")


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _refusal(path: str, complaint: str) -> Error:
    return Error(f"{path}: {complaint}" if path else complaint)


def _expect(expected: type, value: Json, path: str) -> Json:
    if expected is float and type(value) is int:
        return float(value)
    if type(value) is not expected:
        raise _refusal(path, f"expected {_NAMES[expected]}, got {dump(value):.60}")
    return value


def _one_of(choices: list[tuple[Any, Any]]) -> Reader:
    def read(value: Json, path: str) -> object:
        for written, meant in choices:
            if type(value) is type(written) and value == written:
                return meant
        expected = ", ".join(dump(written) for written, _ in choices)
        raise _refusal(path, f"expected one of {expected}, got {dump(value):.60}")

    return read


def _any_of(readers: list[Reader]) -> Reader:
    def read(value: Json, path: str) -> object:
        refusals = []
        for each in readers:
            try:
                return each(value, path)
            except Error as refusal:
                refusals.append(refusal)
        raise refusals[0]

    return read


def _record(cls: type, known: dict[type, Reader]) -> Reader:
    fields = {each.metadata.get("key", camel_case(each.name)): each for each in dataclasses.fields(cls) if each.init}

    def read(value: Json, path: str) -> object:
        for key in _expect(dict, value, path):
            if key not in fields:
                expected = f"expected {', '.join(fields)}" if fields else "there are no settings"
                raise _refusal(_join(path, key), f"unknown key; {expected}")
        for key, field in fields.items():
            if key not in value and field.default is field.default_factory is dataclasses.MISSING:
                raise _refusal(_join(path, key), "is required")
        given = {fields[key].name: readers[key](each, _join(path, key)) for key, each in value.items()}
        try:
            return cls(**given)
        except ValueError as error:
            raise _refusal(path, str(error)) from error

    # Before its fields, which may refer back to it.
    known[cls] = read
    hints = get_type_hints(cls)
    readers = {key: reader(hints[field.name], known) for key, field in fields.items()}
    return read
