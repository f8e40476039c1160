"""An authority and the certificates that it signs, made with the `openssl` command."""

import shutil
import ssl
import subprocess

import pytest

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]


def openssl(*words):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command to make certificates")
    subprocess.run(["openssl", *map(str, words)], check=True, capture_output=True)


class Authority:
    def __init__(self, folder, name="authority"):
        self._folder = folder
        self.cert, self._key = self._make(name, "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name):
        """The paths of a certificate for loopback, and of its key."""
        words = ["-CA", self.cert, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE"]
        return self._make(name, *words, "-addext", "subjectAltName=IP:127.0.0.1")

    def client(self, identity=None):
        """A context that trusts this authority."""
        context = ssl.create_default_context(cafile=self.cert)
        if identity:
            context.load_cert_chain(*identity)
        return context

    def _make(self, name, *words):
        cert, key = str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key")
        words = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key, *words]
        openssl("req", "-x509", *NEW_KEY, *words)
        return cert, key
