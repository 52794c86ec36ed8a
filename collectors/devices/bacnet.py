"""Present values of a building controller's objects, over BACnet/IP. Nothing is broadcast."""

import functools
import random
from collections.abc import Sequence
from typing import Any

from bacpypes3.apdu import (
    APDU,
    AbortPDU,
    APCISequence,
    ComplexAckPDU,
    ErrorPDU,
    ReadPropertyMultipleRequest,
    ReadPropertyRequest,
    RejectPDU,
    RejectReason,
)
from bacpypes3.basetypes import PropertyIdentifier, PropertyReference, ReadAccessSpecification
from bacpypes3.ipv4.bvll import LPDU, OriginalUnicastNPDU
from bacpypes3.npdu import NPDU
from bacpypes3.pdu import PDU
from bacpypes3.primitivedata import BitString, Boolean, ObjectIdentifier, Real

from rackloop.collectors.devices.addresses import Address
from rackloop.collectors.devices.datagrams import Datagrams
from rackloop.collectors.devices.points import Point, Readout, check_points, single_precision
from rackloop.collectors.source import Device, DeviceConfig, Reading, Target

_PROPERTIES = PropertyIdentifier("present-value"), PropertyIdentifier("status-flags")
_FAULT, _OUT_OF_SERVICE = 1, 3  # among the status flags
_UP_TO_1476_BYTES = 5
_MOST_INTEGER_BYTES = 8


class _Refusal(str):
    """The device's reason for giving no value."""


class BacnetPoint(Point, frozen=True, kw_only=True):
    object: str  # such as "analog-input,3"

    def __post_init__(self) -> None:
        super().__post_init__()
        _identifier(self.object)


@functools.cache
def _identifier(text: str) -> Any:
    kind, _, instance = text.partition(",")
    try:
        if 0 <= int(instance) < 2**22:
            return ObjectIdentifier(f"{kind},{int(instance)}")
    except (ValueError, TypeError):
        pass
    raise ValueError(f'object must be a type and a number, like "analog-input,3", not {text!r}')


class Bacnet(Device):
    class Config(DeviceConfig, frozen=True, kw_only=True):
        sensor: tuple[BacnetPoint, ...] = ()
        batch: int = 16  # objects in one request; 0 does without ReadPropertyMultiple

        def __post_init__(self) -> None:
            check_points(self.sensor)
            if not 0 <= self.batch <= 100:
                raise ValueError("batch must be from 0 to 100")

    config: Config
    remedy_for_silence = "check the address and the network, or try batch = 0"

    def __init__(self, config: Config, target: Target) -> None:
        super().__init__(config, target)
        self._last: Reading | None = None
        self._link = Datagrams(Address.parse(target.address, 47808), "BACnet/IP")
        self._batch = config.batch  # it shrinks to what the device can answer
        self._invoke_id = random.randrange(256)

    async def read(self) -> Reading:
        readout, pending = Readout(), list(self.config.sensor)
        try:
            while pending:
                asked = pending[: self._batch or 1]
                for point, answer in zip(asked, await self._read_objects(asked), strict=True):
                    _add(readout, point, *answer)
                del pending[: len(asked)]
        except BaseException:
            self._link.close()
            raise
        self._last = readout.reading(self._last)
        return self._last

    async def close(self) -> None:
        self._link.close()

    async def _read_objects(self, points: Sequence[BacnetPoint]) -> list[list[Any]]:
        """The value and the flags of each."""
        if self._batch:
            reply = await self._ask(_multiple_request(tuple(point.object for point in points)))
            if isinstance(reply, ComplexAckPDU):
                return self._results(reply, points)
            unknown = RejectReason.unrecognizedService
            if isinstance(reply, RejectPDU) and reply.apduAbortRejectReason == unknown:
                self._batch = 0
            elif len(points) > 1:
                # Too long a message, or one object has failed the whole request.
                middle = len(points) // 2
                if not isinstance(reply, ErrorPDU):
                    self._batch = min(self._batch, middle)
                first = await self._read_objects(points[:middle])
                return first + await self._read_objects(points[middle:])
        return [[await self._read_one(point, each) for each in _PROPERTIES] for point in points]

    def _results(self, reply: Any, points: Sequence[BacnetPoint]) -> list[list[Any]]:
        try:
            found = {
                (of_object.objectIdentifier, each.propertyIdentifier): each.readResult
                for of_object in reply.listOfReadAccessResults
                for each in of_object.listOfResults
            }
            return [
                [_result(found[_identifier(point.object), each]) for each in _PROPERTIES]
                for point in points
            ]
        except Exception:
            raise self._link.address.garbled("BACnet/IP") from None

    async def _read_one(self, point: BacnetPoint, wanted: Any) -> Any:
        asked = _identifier(point.object), wanted
        request = ReadPropertyRequest(objectIdentifier=asked[0], propertyIdentifier=wanted)
        reply = await self._ask(request.encode())
        try:
            if not isinstance(reply, ComplexAckPDU):
                failed = isinstance(reply, ErrorPDU)
                return _Refusal(reply.errorCode if failed else reply.apduAbortRejectReason)
            if (reply.objectIdentifier, reply.propertyIdentifier) != asked:
                raise ValueError("another object")
            return _atom(reply.propertyValue)
        except Exception:
            raise self._link.address.garbled("BACnet/IP") from None

    async def _ask(self, request: Any) -> Any:
        self._invoke_id = (self._invoke_id + 1) % 256
        request.apduInvokeID = self._invoke_id
        request.apduSeg = request.apduMor = request.apduSA = False
        request.apduMaxSegs, request.apduMaxResp = 0, _UP_TO_1476_BYTES
        routed = NPDU(request.encode().pduData, expectingReply=True)
        datagram = bytes(OriginalUnicastNPDU(routed.encode().pduData).encode().pduData)
        return await self._link.ask(lambda: datagram, self._accept)

    def _accept(self, datagram: bytes) -> Any:
        linked = LPDU.decode(PDU(datagram))
        if linked.bvlciFunction != OriginalUnicastNPDU.pduType:
            return None
        routed = NPDU.decode(PDU(linked.pduData))
        if routed.npduNetMessage is not None:
            return None
        reply = APDU.decode(PDU(routed.pduData))
        is_reply = isinstance(reply, ComplexAckPDU | ErrorPDU | RejectPDU | AbortPDU)
        if not is_reply or reply.apduInvokeID != self._invoke_id:
            return None
        return APCISequence.decode(reply) if isinstance(reply, ComplexAckPDU | ErrorPDU) else reply


@functools.lru_cache(256)  # a table's devices are asked the same on each tick
def _multiple_request(objects: tuple[str, ...]) -> Any:
    references = [PropertyReference(propertyIdentifier=each) for each in _PROPERTIES]
    specifications = [
        ReadAccessSpecification(objectIdentifier=each, listOfPropertyReferences=references)
        for each in map(_identifier, objects)
    ]
    return ReadPropertyMultipleRequest(listOfReadAccessSpecs=specifications).encode()


def _result(result: Any) -> Any:
    error = result.propertyAccessError
    return _Refusal(error.errorCode) if error else _atom(result.propertyValue)


def _atom(value: Any) -> Any:
    """By its own tag, so that a vendor's object types need no description.

    None if it is compound or malformed, which costs no other object its value.
    """
    try:
        _, tag, _ = value.tagList
        atom = tag.app_to_object()
    except Exception:
        return None
    # bacpypes3 takes these at any length, and flags that are cut short would hide a fault.
    if isinstance(atom, BitString):
        return atom if len(atom) > _OUT_OF_SERVICE else None
    most = 1 if isinstance(atom, Boolean) else _MOST_INTEGER_BYTES
    return None if isinstance(atom, int) and tag.tag_lvt > most else atom


def _add(readout: Readout, point: BacnetPoint, value: Any, flags: Any) -> None:
    if isinstance(value, _Refusal):
        readout.complain(f"{point.object} cannot be read: {value}", "check the object list")
    elif not isinstance(flags, BitString) and flags != "unknown-property":
        readout.complain(f"the status of {point.object} cannot be read")
    elif isinstance(flags, BitString) and flags[_FAULT]:
        readout.complain(f"{point.object} has a fault", "check the sensor and its wiring")
    elif isinstance(flags, BitString) and flags[_OUT_OF_SERVICE]:
        readout.complain(f"{point.object} is out of service")
    elif not isinstance(value, int | float | str):
        readout.complain(f"{point.object} holds no number")
    else:
        readout.add(point, single_precision(value) if isinstance(value, Real) else value)
