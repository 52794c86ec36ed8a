"""One IPMI 2.0 session with a BMC: pyghmi's login, signatures and ciphers, on the event loop.

pyghmi's own way of waiting takes a thread for each BMC, shares its state among them, and uses
select(), which fails past 1,024 open files. So here its state machine is fed packet by packet.
"""

import asyncio
import time
from typing import Any, Literal, NamedTuple

from pyghmi.ipmi.private import constants, simplesession

from rackloop.collectors.devices.addresses import Address
from rackloop.collectors.devices.datagrams import Datagrams
from rackloop.collectors.source import DeviceConfig, Problem, Target
from rackloop.core.config import Secret

IDLE_S = 50.0  # a BMC drops a session after a minute
AFTER_REFUSAL_S = 60.0  # between logins, since failed ones fill a BMC's sessions
SILENCE = (
    "check the address and that IPMI over LAN is enabled; a slow BMC needs a longer timeout, "
    "or fewer sensors"
)

APPLICATION = 0x06
_SET_PRIVILEGE, _CLOSE_SESSION = 0x3B, 0x3C
_TYPE_BITS, _SIGNED_MESSAGE = 0x7F, (0x06, 0x40)  # RMCP+, whether encrypted or not
_PRIVILEGES = {"user": 2, "operator": 3, "administrator": 4}


class IpmiLogin(DeviceConfig, frozen=True, kw_only=True):
    user: str  # the BMC's account
    password: Secret  # that user's
    privilege: Literal["user", "operator", "administrator"] = "user"  # of the session

    def __post_init__(self) -> None:
        if len(self.user.encode()) > 16 or len(self.password.text.encode()) > 20:
            raise ValueError("IPMI allows a user of up to 16 bytes and a password of up to 20")


class Reply(NamedTuple):
    code: int  # 0 for success
    data: bytes

    @property
    def error(self) -> str:
        return str(constants.ipmi_completion_codes.get(self.code, f"code {self.code:#x}"))


class _Refused(Problem):
    def __init__(self, cause: str) -> None:
        remedy = "check user, password and privilege, and that cipher suite 17 or 3 is enabled"
        super().__init__(f"the BMC refuses the login: {cause}", remedy)
        self.cause = cause


class _Protocol(simplesession.Session):  # type: ignore[misc]
    """Leaves each packet to send in `netpacket`, and touches no socket."""

    def __init__(self, login: IpmiLogin) -> None:
        super().__init__(
            "", login.user, login.password.text, privlevel=_PRIVILEGES[login.privilege]
        )
        super().login()

    def login(self) -> None:
        self.logging = False  # or pyghmi's constructor would wait for it

    def take_step(self, datagram: bytes) -> bool | None:
        """True if this datagram has taken the login further."""
        before = self.netpacket
        self._take(datagram)
        return True if self.logged or self.netpacket is not before else None

    def begin(self, function: int, command: int, data: bytes, lun: int) -> None:
        # A new number even after a request that was given up, whose reply may yet come.
        self.seqlun: int = (self.seqlun + bool(self.request_entry)) % 64
        self.request_entry: list[object] = []
        self.lastpayload = self.reply = None
        self.ipmicallback = self._keep
        self._request = self._make_ipmi_payload(function, command, None, bytearray(data), lun)

    def packet(self) -> bytes:
        """The request, under a sequence number of its own each time."""
        self.send_payload(self._request, constants.payload_types["ipmi"], retry=False)
        return bytes(self.netpacket)

    def take_reply(self, datagram: bytes) -> Reply | None:
        # pyghmi would let an unsigned packet set its sequence number, or begin a new login.
        if _is_ipmi(datagram) and (datagram[4], datagram[5] & _TYPE_BITS) != _SIGNED_MESSAGE:
            return None
        self._take(datagram)
        return self.reply and Reply(self.reply["code"], bytes(self.reply["data"]))

    def onlogon(self, outcome: dict[str, Any]) -> None:
        raise _Refused(outcome["error"])

    def _take(self, datagram: bytes) -> None:
        if not _is_ipmi(datagram):
            raise ValueError("not IPMI")
        self._handle_ipmi_packet(bytearray(datagram))

    def _keep(self, reply: Any) -> None:
        self.reply = reply

    def _assignsocket(self) -> None:
        pass

    def _xmit_packet(self, *_: object, **__: object) -> None:
        self.sequencenumber += bool(self.sequencenumber)

    def _req_priv_level(self) -> None:
        self.logged = 1

    def _get_session_challenge(self) -> None:
        raise Problem("the BMC offers only IPMI 1.5", "enable IPMI 2.0 (lanplus) on it")


def _is_ipmi(datagram: bytes) -> bool:
    return datagram[0] == 6 and datagram[2:4] == b"\xff\x07"


class IpmiSession:
    def __init__(self, login: IpmiLogin, target: Target) -> None:
        self.address = Address.parse(target.address, 623)
        self.heard_s = 0.0  # when the BMC last answered a command
        self._login, self._patience_s = login, target.timeout_s
        self._link = Datagrams(self.address, "IPMI 2.0")
        self._protocol: _Protocol | None = None
        self._logging_in: asyncio.Task[Problem | None] | None = None
        self._refusal, self._next_login_s = "", 0.0

    async def open(self) -> None:
        """Log in unless the session still stands.

        A login goes on if the caller is cancelled: given up halfway, it would hold one of a slow
        BMC's few sessions, and the next would be no faster.
        """
        if not self._logging_in:
            if self._protocol and time.monotonic() - self.heard_s < IDLE_S:
                return
            self.log_out()
            if time.monotonic() < self._next_login_s:
                raise _Refused(self._refusal)
            self._logging_in = asyncio.create_task(self._log_in())
        if problem := await asyncio.shield(self._logging_in):
            raise problem

    async def command(
        self, function: int, command: int, data: bytes = b"", lun: int = 0, resend: bool = True
    ) -> Reply:
        assert self._protocol
        self._protocol.begin(function, command, data, lun)
        reply = await self._link.ask(self._protocol.packet, self._protocol.take_reply, resend)
        self.heard_s = time.monotonic()
        return reply

    def log_out(self) -> None:
        """Awaits no reply, which a hung BMC would never send. A login under way is left alone."""
        if self._logging_in:
            return
        if protocol := self._protocol:
            protocol.begin(APPLICATION, _CLOSE_SESSION, protocol.sessionid.to_bytes(4, "little"), 0)
            self._link.tell(protocol.packet())
        self._protocol = None
        self._link.close()

    async def close(self) -> None:
        if self._logging_in and self._logging_in.cancel():
            await asyncio.wait([self._logging_in])
        self._logging_in = None
        self.log_out()

    async def _log_in(self) -> Problem | None:
        try:
            await self._take_steps()
            return None
        except TimeoutError:
            problem = Problem(f"{self.address} does not answer the login", SILENCE)
        except Problem as error:
            problem = error
        finally:
            self._logging_in = None
        if isinstance(problem, _Refused):
            self._refusal, self._next_login_s = problem.cause, time.monotonic() + AFTER_REFUSAL_S
        self.log_out()
        return problem

    async def _take_steps(self) -> None:
        protocol = _Protocol(self._login)
        while not protocol.logged:
            # Each repeat of a later step could open one more of the BMC's few sessions.
            resend = protocol.sessioncontext is None
            async with asyncio.timeout(self._patience_s):
                await self._link.ask(lambda: bytes(protocol.netpacket), protocol.take_step, resend)
        self._protocol = protocol
        async with asyncio.timeout(self._patience_s):
            reply = await self.command(APPLICATION, _SET_PRIVILEGE, bytes((protocol.privlevel,)))
        if reply.code:
            raise _Refused(f"the privilege {self._login.privilege} is not granted")
