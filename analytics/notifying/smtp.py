"""Handing mail to an SMTP server."""

import contextlib
import logging
import smtplib
import ssl
from collections.abc import Iterator, Sequence

from rackloop.analytics.notifying.channel import Answer, Deferred, Historian, Refused, Unreachable
from rackloop.analytics.notifying.mail import compose
from rackloop.analytics.notifying.notices import plain, shortened
from rackloop.analytics.notifying.receiver_config import SmtpConfig, mail_address
from rackloop.analytics.notifying.state import Notice
from rackloop.core.certificates import remedy_for
from rackloop.core.clock import SECOND

log = logging.getLogger(__name__)

_OF_THE_SESSION = (421, 530)  # closing down; wants a login or TLS


class Smtp:
    def __init__(self, config: SmtpConfig, historian: Historian) -> None:
        self._config, self._historian = config, historian
        self._place = "{}:{}".format(*config.address)

    def send(self, notice: Notice, only: Sequence[str] = ()) -> Answer:
        everyone = dict.fromkeys(mail_address(text).addr_spec for text in self._config.to)
        recipients = [each for each in everyone if each in only or not only]
        if not recipients:
            raise Refused("its remaining recipients have been taken out of `to`")
        try:
            with self._session() as session:
                # Only now, so that a server that is away costs no queries.
                return self._hand_over(session, self._mail(notice), recipients)
        except smtplib.SMTPResponseException as error:
            raise Unreachable(self._said(error.smtp_code, error.smtp_error)) from None
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(
                f"the certificate of {self._place} is not trusted ({error.verify_message}); "
                f"{remedy_for(error, 'as `ca`')}"
            ) from None
        except OSError as error:
            raise Unreachable(f"{self._place}: {plain(str(error.strerror or error))}") from None

    def _mail(self, notice: Notice) -> bytes:
        if self._config.plot:
            try:
                return compose(self._config, notice, self._historian(notice))
            except Exception:
                log.exception("cannot plot an alert; its mail goes without")
        return compose(self._config, notice, None)

    @contextlib.contextmanager
    def _session(self) -> Iterator[smtplib.SMTP]:
        config, timeout_s = self._config, self._config.timeout / SECOND
        session: smtplib.SMTP
        if config.security == "implicit":
            tls = config.tls_context()
            session = smtplib.SMTP_SSL(*config.address, timeout=timeout_s, context=tls)
        else:
            session = smtplib.SMTP(*config.address, timeout=timeout_s)
        with contextlib.closing(session):
            session.ehlo_or_helo_if_needed()
            if config.security == "starttls":
                if not session.has_extn("starttls"):
                    raise Unreachable(
                        f'{self._place} offers no STARTTLS; tls = "none" sends mail readable'
                    )
                session.starttls(context=config.tls_context())
                session.ehlo_or_helo_if_needed()
            if config.password:
                session.login(config.user, config.password.text)
            yield session
            # The mail is the server's by now, and must not be sent again.
            with contextlib.suppress(OSError):
                session.quit()

    def _hand_over(self, session: smtplib.SMTP, mail: bytes, recipients: list[str]) -> Answer:
        self._require(*session.mail(mail_address(self._config.sender).addr_spec))
        failures = {}
        for recipient in recipients:
            code, text = session.rcpt(recipient)
            if code in _OF_THE_SESSION:
                self._require(code, text)
            if code // 100 != 2:
                failures[recipient] = code, f"for {recipient}, {self._said(code, text)}"
        refused = [said for code, said in failures.values() if code >= 500]
        owed = [recipient for recipient, (code, _) in failures.items() if code < 500]
        remarks = [said for _, said in failures.values()]
        if len(failures) == len(recipients):
            raise (Deferred if owed else Refused)("; ".join(remarks))
        try:
            code, text = session.data(mail)
        except smtplib.SMTPDataError as error:
            raise self._failure(error.smtp_code, error.smtp_error) from None
        except OSError as error:  # the server may have taken it; the Message-ID will be the same
            raise Deferred(f"{self._place} did not confirm the mail: {error}") from None
        self._require(code, text)
        return Answer("; ".join([self._said(code, text), *remarks]), refused, owed)

    def _require(self, code: int, text: bytes) -> None:
        if code // 100 != 2:
            raise self._failure(code, text)

    def _failure(self, code: int, text: bytes | str) -> Exception:
        kind = Unreachable if code in _OF_THE_SESSION else Refused if code >= 500 else Deferred
        return kind(self._said(code, text))

    def _said(self, code: int, text: bytes | str) -> str:
        words = text.decode(errors="replace") if isinstance(text, bytes) else text
        if self._config.password:
            words = words.replace(self._config.password.text, "...")
        return f"{self._place} answered {code} {shortened(plain(words), 300)}"
