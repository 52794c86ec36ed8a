"""How to log in to an SNMP device. Reading a config needs this, and not pysnmp."""

from dataclasses import dataclass
from typing import Literal

from rackloop.core.config import Secret

Auth = Literal["md5", "sha1", "sha224", "sha256", "sha384", "sha512"]
Privacy = Literal["des", "aes128", "aes192", "aes256", "aes192-cisco", "aes256-cisco"]


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class SnmpLogin:
    __slots__ = ()

    community: Secret | None = None  # for v2c
    user: str | None = None  # for v3, like the rest
    auth: Auth | None = None  # the authentication protocol
    password: Secret | None = None  # for authentication
    privacy: Privacy | None = None  # the cipher
    privacy_password: Secret | None = None  # for the cipher
    context: str = ""  # of v3

    def __post_init__(self) -> None:
        if (self.community is None) == (not self.user):
            raise ValueError("give either community (v2c) or user (v3)")
        if self.community and (self.auth or self.privacy or self.context):
            raise ValueError("auth, privacy and context are for v3; give user, not community")
        if bool(self.auth) != bool(self.password):
            raise ValueError("auth and password go together")
        if bool(self.privacy) != bool(self.privacy_password) or (self.privacy and not self.auth):
            raise ValueError("privacy and privacy_password go together, and need auth")
        if any(each and not each.text for each in (self.password, self.privacy_password)):
            raise ValueError("a password is empty")
