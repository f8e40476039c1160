"""What etcd may ask of a client, from the variables that etcdctl reads."""

import os
import ssl
from dataclasses import dataclass, field

from ...errors import HostlessError
from .location import EtcdLocation


@dataclass(frozen=True)
class Credentials:
    authority: str = ""
    certificate: str = ""
    private_key: str = ""
    user: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def load(cls, location: EtcdLocation) -> "Credentials":
        """A login in the URL wins. Files are tried now, so that a bad one shows at the start."""
        user, password = location.user, location.password
        if not user:
            user, _, password = os.environ.get("ETCDCTL_USER", "").partition(":")
        password = password or os.environ.get("ETCDCTL_PASSWORD", "")
        if user and not password:
            raise HostlessError("The user of etcd has no password; set ETCDCTL_PASSWORD.")
        files = [os.environ.get(f"ETCDCTL_{name}", "") for name in ("CACERT", "CERT", "KEY")]
        authority, certificate, private_key = map(os.path.expanduser, files)
        credentials = cls(authority, certificate, private_key, user, password)
        credentials._check_files()
        return credentials

    @property
    def default_scheme(self) -> str:
        return "https" if self.authority or self.certificate else "http"

    def _check_files(self) -> None:
        if self.private_key and not self.certificate:
            raise HostlessError("ETCDCTL_KEY needs its certificate; set ETCDCTL_CERT too.")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.authority:
                context.load_verify_locations(self.authority)
        except OSError as error:
            raise HostlessError(
                f"Cannot read certificates from {self.authority} ({_cause(error)}); "
                "set ETCDCTL_CACERT to a PEM file."
            ) from error
        try:
            if self.certificate:
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(self.certificate, self.private_key or None, password="")
        except OSError as error:
            raise HostlessError(
                f"Cannot use the certificate {self.certificate} ({_cause(error)}); set "
                "ETCDCTL_CERT and ETCDCTL_KEY to matching PEM files with no passphrase."
            ) from error


def _cause(error: OSError) -> str:
    return "its content does not fit" if isinstance(error, ssl.SSLError) else str(error.strerror)
