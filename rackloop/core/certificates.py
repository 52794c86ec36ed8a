"""What to do about a server's certificate that was not accepted."""

import ssl

_OTHER_NAME = "call the server by a name that its certificate lists"
_OTHER_TIME = "check this machine's clock, or renew the certificate"
# By OpenSSL's X509_V_ERR_*: not yet valid, expired, host name mismatch, IP address mismatch.
_REMEDIES = {9: _OTHER_TIME, 10: _OTHER_TIME, 62: _OTHER_NAME, 64: _OTHER_NAME}


def remedy_for(error: ssl.SSLCertVerificationError, where: str = "in RACKLOOP_CA") -> str:
    """`where` says how this client is told of an authority."""
    return _REMEDIES.get(error.verify_code, f"name its authority's file {where}")
