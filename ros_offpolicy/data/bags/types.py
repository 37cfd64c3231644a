"""Message classes that look like rclpy's to readers and users' functions, from a bag's own definitions."""

import array
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task import fields

_NAME = re.compile(r"[A-Za-z]\w*(/\w+)*", re.ASCII)
_IN_RCLPY = {"float64": "double", "float32": "float", "bool": "boolean"}
_IN_MSG = {rclpy: msg for msg, rclpy in _IN_RCLPY.items()} | {"octet": "byte"}
_BLANK = {"float64": 0.0, "float32": 0.0, "bool": False, "string": "", "wstring": ""}


class Types:
    """A bag without definitions is of Humble or older. A type that neither has must be installed."""

    def __init__(self, definitions: dict[str, str]) -> None:
        self._definitions, self._standard = definitions, get_typestore(Stores.ROS2_HUMBLE)
        self._stores: dict[str, Any] = {}
        self._classes: dict[str, Any] = {}

    def __call__(self, name: str) -> Any:
        if name in self._definitions and name not in self._stores:
            self._stores[name] = store = self._parse(name)
            self._classes |= {inner: self._class(inner, *parts) for inner, parts in store.fielddefs.items()}
        if name not in self._classes and name in self._standard.fielddefs:
            self._classes[name] = self._class(name, *self._standard.fielddefs[name])
        return self._classes.get(name)

    def decoder(self, name: str) -> Callable[[bytes], Any]:
        if self(name) is None:
            self._adopt(name)
        store = self._stores.get(name, self._standard)
        layout = store.get_msgdef(name)
        readers = {b"\0\0": layout.deserialize_cdr_be, b"\0\1": layout.deserialize_cdr_le}
        # The store's own `deserialize_cdr` refuses spare bytes at the end, which Fast DDS leaves and ROS ignores.
        return lambda data: self._converted(readers[data[:2]](memoryview(data)[4:], 0, layout.cls, store)[0])

    def _adopt(self, name: str) -> None:
        """Takes the definition of an installed type from its class."""
        with fields.taking_types(lambda _: None):
            installed = _with_inner_types(name)
        parts = [
            f"MSG: {inner}\n" + "\n".join(map(_msg_line, kind.get_fields_and_field_types().items()))
            for inner, kind in installed.items()
        ]
        self._definitions[name] = f"\n{'=' * 80}\n".join(parts).partition("\n")[2]
        self(name)
        for inner, kind in installed.items():
            for constant in filter(str.isupper, dir(kind)):
                setattr(self._classes[inner], constant, getattr(kind, constant))

    def _parse(self, name: str) -> Any:
        text, store = self._definitions[name], get_typestore(Stores.EMPTY)
        try:
            idl = re.split(r"(?m)^=+\nIDL: .*\n", text)
            found = {} if idl[1:] else get_types_from_msg(text, name)
            for part in idl[1:]:
                found |= get_types_from_idl(re.sub(r"(?m)^#include.*", "", part))
            # rosbags writes these names into the code of its classes.
            names = [*found, *(entry[0] for parts in found.values() for part in parts for entry in part)]
            if not all(map(_NAME.fullmatch, names)):
                raise ValueError("it holds a name that is no identifier")
            store.register(found)
        except Exception as error:
            raise SettingsError(f"the bag's definition of {name} cannot be used: {str(error)[:200]}") from error
        return store

    def _class(self, name: str, constants: Any, members: Any) -> Any:
        declared = {field: _declared(kind) for field, kind in members}

        def initialise(message: Any, **given: Any) -> None:
            vars(message).update({field: self._blank(kind) for field, kind in members}, **given)

        attributes = {constant: value for constant, _, value in constants} | {
            "__module__": name.rpartition("/")[0].replace("/", "."),
            "__init__": initialise,
            "get_fields_and_field_types": staticmethod(declared.copy),
            "_sequences": {field for field, kind in members if kind[0] == Nodetype.SEQUENCE},
        }
        return type(name.rpartition("/")[2], (), attributes)

    def _blank(self, kind: Any) -> Any:
        if kind[0] == Nodetype.NAME:
            return self(kind[1])()
        if kind[0] == Nodetype.BASE:
            return _BLANK.get(kind[1][0], 0)
        return [self._blank(kind[1][0]) for _ in range(kind[1][1] * (kind[0] == Nodetype.ARRAY))]

    def _converted(self, raw: Any) -> Any:
        kind = self(raw.__msgtype__)
        message = kind.__new__(kind)
        values = vars(message)
        for field, value in vars(raw).items():
            if hasattr(value, "__msgtype__"):
                value = self._converted(value)
            elif isinstance(value, list):
                value = [item if isinstance(item, str) else self._converted(item) for item in value]
            elif field in kind._sequences:
                value = _sequence(value)
            values[field] = value
        return message


def _sequence(values: np.ndarray) -> Any:
    if values.dtype == bool:
        return values.tolist()
    sequence = array.array(values.dtype.char)
    sequence.frombytes(np.ascontiguousarray(values, values.dtype.newbyteorder("=")).view(np.uint8).data)
    return sequence


def _declared(kind: Any) -> str:
    if kind[0] == Nodetype.NAME:
        return kind[1].replace("/msg/", "/")
    if kind[0] == Nodetype.BASE:
        return _IN_RCLPY.get(kind[1][0], kind[1][0])
    inner = _declared(kind[1][0])
    return f"{inner}[{kind[1][1]}]" if kind[0] == Nodetype.ARRAY else f"sequence<{inner}>"


def _with_inner_types(name: str) -> dict[str, Any]:
    found = {name: (kind := fields.interface_type(name))}
    for package, inner in re.findall(r"(\w+)/(\w+)", " ".join(kind.get_fields_and_field_types().values())):
        found |= _with_inner_types(f"{package}/msg/{inner}")
    return found


def _msg_line(field: tuple[str, str]) -> str:
    """From rclpy's `sequence<double, 3>` to `float64[]`. Bounds do not change how a message is stored."""
    name, declared = field
    sequence, base, length = re.findall(r"(sequence<)?([\w/]+)[^\[]*(\[\d+])?", declared)[0]
    return f"{_IN_MSG.get(base, base)}{'[]' if sequence else length} {name}"
