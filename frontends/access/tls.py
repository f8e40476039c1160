"""Makes the TLS context, or says which of its files is at fault."""

import ssl
from dataclasses import dataclass
from typing import NoReturn

from ...errors import HostlessError

_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


@dataclass(frozen=True, kw_only=True)
class TlsFiles:
    certfile: str
    keyfile: str | None = None  # with none, the key is in `certfile`
    ca_certs: str | None = None
    cert_reqs: int = ssl.CERT_NONE

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.set_alpn_protocols(["http/1.1"])
        self._load_identity(context)
        if self.ca_certs is not None:
            _load_certificates(context, "--ssl-ca-certs", self.ca_certs)
        context.verify_mode = ssl.VerifyMode(self.cert_reqs)
        return context

    def _load_identity(self, context: ssl.SSLContext) -> None:
        # OpenSSL's error does not say which of the two files it means, so try this one alone.
        _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "--ssl-certfile", self.certfile)
        keyfile = self.certfile if self.keyfile is None else self.keyfile

        def no_password() -> NoReturn:
            raise HostlessError(
                f"The private key in {keyfile} has a password; give --ssl-keyfile a copy without "
                "one, which `openssl pkey` makes."
            )

        try:
            context.load_cert_chain(self.certfile, keyfile, no_password)
        except ssl.SSLError as error:
            raise HostlessError(self._explain(error.reason, keyfile)) from None
        except OSError as error:
            raise _unreadable("--ssl-keyfile", keyfile, error) from None

    def _explain(self, reason: str | None, keyfile: str) -> str:
        if reason in _MISMATCHES:
            return (
                f"The private key in {keyfile} is not that of the first certificate in "
                f"{self.certfile}; give --ssl-certfile and --ssl-keyfile a matching pair."
            )
        if reason and reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            return f"The certificate in {self.certfile} is too weak ({reason}); make another."
        return f"{keyfile} holds no private key in PEM format; give --ssl-keyfile one that does."


def _load_certificates(context: ssl.SSLContext, flag: str, path: str) -> None:
    try:
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise HostlessError(
            f"{path} holds no certificate in PEM format; give {flag} one that does."
        ) from None
    except OSError as error:
        raise _unreadable(flag, path, error) from None


def _unreadable(flag: str, path: str, error: OSError) -> HostlessError:
    return HostlessError(f"Cannot read {path} ({error.strerror}); check {flag}.")
