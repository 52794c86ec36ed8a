"""Keys that a device's source and its actuator both take, written once."""

import dataclasses
from typing import Any

import msgspec


class WithSharedKeys(msgspec.StructMeta):
    """Makes keys of the fields of a Section's last base, a dataclass with empty `__slots__`.

    A Struct cannot have two Structs with fields as its bases.
    """

    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **options: Any
    ) -> "WithSharedKeys":
        if len(bases) > 1:
            keys = [(key.name, key.type, key.default) for key in dataclasses.fields(bases[-1])]
            bases = (msgspec.defstruct(name, keys, bases=bases, module="msgspec", kw_only=True),)
        return super().__new__(cls, name, bases, namespace, **options)
