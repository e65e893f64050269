"""Turns keyword arguments into the runner's JSON, and its JSON into the package's types."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from .errors import ERROR_CLASSES, ApiError, UnexpectedAnswer
from .models import ErrorInfo

T = TypeVar("T")


def encode(shape: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Renames the fields of one of the classes in `options`, and leaves the caller's data alone.

    A field that `shape` lacks is sent too: the runner refuses it by name, or is new enough for it.
    """
    encoded = {}
    for name, value in fields.items():
        if value is None:
            continue
        encoded[_camel_case(name)] = _encode_value(_hints(shape).get(name), value)
    return encoded


def _encode_value(hint: Any, value: Any) -> Any:
    if is_typeddict(hint):
        return encode(hint, value)
    if get_origin(hint) is Sequence and is_typeddict(item_hint := get_args(hint)[0]):
        return [encode(item_hint, item) for item in value]
    return value


def to_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_plain_collection)
    return text.encode()


def parse_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise UnexpectedAnswer(f"expected a JSON object from the runner, and got {text[:200]!r}")
    return value


def decode(model: type[T], value: object) -> T:
    """Ignores the fields that `model` lacks, since a later runner may add some."""
    try:
        return cast(T, _convert(model, value))
    except (AttributeError, TypeError, ValueError) as error:
        raise UnexpectedAnswer(f"the runner's answer is no {model.__name__}: {error}") from error


def decode_error(value: object) -> ApiError:
    info = decode(ErrorInfo, value)
    return ERROR_CLASSES.get(info.code, ApiError)(info)


def _convert(hint: Any, value: Any) -> Any:
    if hint is datetime:
        return datetime.fromisoformat(value)
    if get_origin(hint) is list:
        return [_convert(get_args(hint)[0], item) for item in value]
    if get_origin(hint) is dict:
        return {key: _convert(get_args(hint)[1], item) for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return hint(**_members(hint, value))
    return value


def _members(model: type, value: dict[str, Any]) -> dict[str, Any]:
    members = {}
    for name, hint in _hints(model).items():
        member = value.get(_camel_case(name))
        # Null is a value of its own only where any JSON may stand.
        if member is not None or hint is Any:
            members[name] = _convert(hint, member)
    return members


@cache
def _hints(shape: type) -> dict[str, Any]:
    return {name: _without_none(hint) for name, hint in get_type_hints(shape).items()}


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(member for member in get_args(hint) if member is not NoneType)
    return hint


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _as_plain_collection(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray, memoryview)):
        return list(value)
    raise TypeError(f"a request cannot hold a value of the type {type(value).__name__}")
