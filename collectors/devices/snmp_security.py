"""The envelopes of SNMP v2c and v3 (RFC 3412 and 3414), with pysnmp's keys and ciphers.

Each device has an object of its own. A pysnmp engine takes 0.9 MB and tens of milliseconds to
make, and a shared one files keys and clocks by user name and engine id, which devices share.
"""

import functools
import hmac
import time
from typing import Any, NamedTuple

from pyasn1.type.univ import OctetString
from pysnmp.entity import config as usm

from rackloop.collectors.devices.snmp_login import SnmpLogin
from rackloop.collectors.devices.snmp_messages import (
    GET,
    INTEGER,
    OCTETS,
    REPORT,
    RESPONSE,
    SEQUENCE,
    Pdu,
    encode_oid,
    fields,
    first,
    integer,
    split,
    wrap,
)
from rackloop.collectors.source import Problem
from rackloop.core.config import Secret

_AUTH = {
    "md5": usm.USM_AUTH_HMAC96_MD5,
    "sha1": usm.USM_AUTH_HMAC96_SHA,
    "sha224": usm.USM_AUTH_HMAC128_SHA224,
    "sha256": usm.USM_AUTH_HMAC192_SHA256,
    "sha384": usm.USM_AUTH_HMAC256_SHA384,
    "sha512": usm.USM_AUTH_HMAC384_SHA512,
}
_PRIVACY = {
    "des": usm.USM_PRIV_CBC56_DES,
    "aes128": usm.USM_PRIV_CFB128_AES,
    "aes192": usm.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": usm.USM_PRIV_CFB256_AES_BLUMENTHAL,
    "aes192-cisco": usm.USM_PRIV_CFB192_AES,
    "aes256-cisco": usm.USM_PRIV_CFB256_AES,
}
_SIGNED, _ENCRYPTED, _REPORTABLE = 1, 2, 4
_USER_MODEL = 3
_LARGEST_MESSAGE = 65507

_USM_STATS = "1.3.6.1.6.3.15.1.1"
_OUT_OF_STEP = {encode_oid(f"{_USM_STATS}.2.0"), encode_oid(f"{_USM_STATS}.4.0")}  # clock, id
_UNDECRYPTABLE = "decryption failed", "check privacy and privacy_password"
_REFUSALS = {
    encode_oid(f"{_USM_STATS}.1.0"): (
        "the device refuses this security level",
        "give the user's auth and privacy exactly as the device has them",
    ),
    encode_oid(f"{_USM_STATS}.3.0"): ("the device does not know the user", "check user"),
    encode_oid(f"{_USM_STATS}.5.0"): ("the device refuses the password", "check auth and password"),
    encode_oid(f"{_USM_STATS}.6.0"): _UNDECRYPTABLE,
}


class Community:
    def __init__(self, community: Secret) -> None:
        self._head = integer(1) + wrap(OCTETS, community.text.encode())

    def seal(self, request: Pdu) -> bytes:
        return wrap(SEQUENCE, self._head, request.encode())

    def open(self, request_id: int, message: bytes) -> Pdu | None:
        *_, body = fields(first(message)[1], INTEGER, OCTETS, RESPONSE)
        reply = Pdu.decode(RESPONSE, body)
        return reply if reply.request_id == request_id else None

    def forget(self) -> None:
        pass


class _Engine(NamedTuple):
    identity: bytes
    auth_key: bytes
    privacy_key: Any


class User:
    """`open` gives a REPORT when it has learnt the device's id or clock. Then ask again."""

    def __init__(self, login: SnmpLogin) -> None:
        self._login = login
        self._name = (login.user or "").encode()
        self._flags = (_SIGNED if login.auth else 0) | (_ENCRYPTED if login.privacy else 0)
        self._hash = login.auth or ""
        self._auth = usm.AUTH_SERVICES[_AUTH.get(self._hash, usm.USM_AUTH_NONE)]
        self._cipher = usm.PRIV_SERVICES[_PRIVACY.get(login.privacy or "", usm.USM_PRIV_NONE)]
        self._auth_master = _master_key(self._hash, login.password)
        self._privacy_master = _master_key(self._hash, login.privacy_password)
        self._engine: _Engine | None = None
        self._boots, self._booted_s = 0, 0.0

    def forget(self) -> None:
        """Some devices answer a stale id or clock with silence, so discover them again."""
        self._engine = None

    def seal(self, request: Pdu) -> bytes:
        if not (engine := self._engine):
            question = Pdu(GET, request.request_id, 0, 0, ()).encode()
            scoped = wrap(SEQUENCE, wrap(OCTETS), wrap(OCTETS), question)
            blank = wrap(OCTETS), integer(0), integer(0), wrap(OCTETS) * 3
            return _message(request.request_id, 0, blank, scoped)
        clock = self._boots, min(int(time.monotonic() - self._booted_s), 2**31 - 1)
        identity, context = wrap(OCTETS, engine.identity), self._login.context.encode()
        scoped, salt = wrap(SEQUENCE, identity, wrap(OCTETS, context), request.encode()), b""
        if self._flags & _ENCRYPTED:
            encrypted = self._cipher.encrypt_data(engine.privacy_key, (*clock, None), scoped)
            scoped, salt = wrap(OCTETS, bytes(encrypted[0])), bytes(encrypted[1])

        def signed_with(digest: bytes) -> bytes:
            strings = (wrap(OCTETS, each) for each in (self._name, digest, salt))
            parameters = identity, *map(integer, clock), *strings
            return _message(request.request_id, self._flags, parameters, scoped)

        if not self._flags:
            return signed_with(b"")
        return signed_with(self._digest(engine, signed_with(bytes(self._auth.digest_length))))

    def open(self, request_id: int, message: bytes) -> Pdu | None:
        _, body, end = first(message)
        _, (_, header), (_, parameters), (_, scoped) = split(body)
        message_id, _, (flags,), _ = fields(header, INTEGER, INTEGER, OCTETS, INTEGER)
        if int.from_bytes(message_id) != request_id:
            return None
        identity, boots, seconds, _, digest, salt = fields(
            first(parameters)[1], OCTETS, INTEGER, INTEGER, OCTETS, OCTETS, OCTETS
        )
        clock = int.from_bytes(boots), int.from_bytes(seconds)
        if max(clock) >= 2**32:  # the ciphers take four bytes of each
            raise ValueError("no clock")
        genuine = bool(flags & _SIGNED) and self._is_genuine(message[:end], digest)
        if flags & _ENCRYPTED and genuine:
            scoped = self._decrypt(scoped, clock, salt)
        elif flags & _ENCRYPTED:
            raise _forged()
        reply = Pdu.decode(*split(scoped)[2])
        if reply.tag == REPORT:
            [(oid, _), *_] = reply.bindings
            if self._engine and oid not in _OUT_OF_STEP:
                unknown = "the device refuses the request", "check context and the user's rights"
                raise Problem(*_REFUSALS.get(oid, unknown))
            # Even a lower boot count is taken. Replays are kept out by the random request id.
            self._engine = self._localise(identity)
        elif self._flags and not (genuine and flags & self._flags == self._flags):
            raise _forged()
        elif reply.tag != RESPONSE or reply.request_id != request_id:
            raise ValueError("not the response")
        self._boots, self._booted_s = clock[0], time.monotonic() - clock[1]
        return reply

    def _localise(self, identity: bytes) -> _Engine:
        auth_key, privacy_key, engine_id = b"", None, OctetString(identity)
        if self._flags & _SIGNED:
            auth_key = bytes(self._auth.localize_key(self._auth_master, engine_id))
        if self._flags & _ENCRYPTED:
            key = self._cipher.localize_key(_AUTH[self._hash], self._privacy_master, engine_id)
            privacy_key = OctetString(key)
        return _Engine(identity, auth_key, privacy_key)

    def _digest(self, engine: _Engine, unsigned: bytes) -> bytes:
        return hmac.digest(engine.auth_key, unsigned, self._hash)[: self._auth.digest_length]

    def _is_genuine(self, message: bytes, digest: bytes) -> bool:
        if not (self._engine and self._flags):
            return False
        unsigned = message.replace(digest, bytes(len(digest)), 1)
        return hmac.compare_digest(digest, self._digest(self._engine, unsigned))

    def _decrypt(self, encrypted: bytes, clock: tuple[int, int], salt: bytes) -> bytes:
        assert self._engine
        key, parameters = self._engine.privacy_key, (*clock, OctetString(salt))
        plain = bytes(self._cipher.decrypt_data(key, parameters, OctetString(encrypted)))
        if plain[0] != SEQUENCE:
            raise Problem(*_UNDECRYPTABLE)
        return first(plain)[1]  # DES pads it


def _message(request_id: int, flags: int, parameters: tuple[bytes, ...], scoped: bytes) -> bytes:
    flag_field = wrap(OCTETS, bytes((flags | _REPORTABLE,)))
    header = integer(request_id), integer(_LARGEST_MESSAGE), flag_field, integer(_USER_MODEL)
    security = wrap(OCTETS, wrap(SEQUENCE, *parameters))
    return wrap(SEQUENCE, integer(3), wrap(SEQUENCE, *header), security, scoped)


def _forged() -> Problem:
    return Problem("the reply fails authentication", "check what else answers at that address")


@functools.lru_cache(256)
def _master_key(auth: str, password: Secret | None) -> Any:
    """It hashes a megabyte, so a table's devices share it."""
    return password and usm.AUTH_SERVICES[_AUTH[auth]].hash_passphrase(password.text.encode())
