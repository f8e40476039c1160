"""Whether this machine can run its roles."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...errors import HostlessError
from ...nic.address import Address
from ..doctor.checkup import examine
from ..doctor.findings import Finding, Verdict
from .flags import etcd_location, fabric_options, flag
from .messages import Duty
from .recipes import ETCD
from .survey import BY_BUS, VISIBLE, survey


def check(duties: Sequence[Duty]) -> list[Finding]:
    """It loads drivers and sets variables, so it wants a process of its own."""
    findings = [_check_listener(duty, text) for duty in duties for text in duty.listens]
    if any(duty.kind == "etcd" for duty in duties):
        findings.append(_check_etcd())
    findings += _check_etcd_names(duties)
    missing = list(_check_gpus(duties))
    return list(dict.fromkeys([*findings, *missing, *_doctor(duties, gpus=not missing)]))


def _doctor(duties: Sequence[Duty], gpus: bool) -> Iterator[Finding]:
    engines = [duty for duty in duties if duty.kind == "engine" and flag(duty, "device") != "cpu"]
    needs_gpu = any(flag(duty, "device") == "cuda" for duty in engines)
    with_gpu = {fabric_options(duty) for duty in engines if gpus}
    for options in dict.fromkeys(fabric_options(duty) for duty in duties if duty.kind != "etcd"):
        for finding in examine(options, gpu=options in with_gpu):
            unfit = needs_gpu and finding.check == "gpu" and finding.status is Verdict.WARNING
            yield replace(finding, status=Verdict.FAILURE) if unfit else finding


def _check_gpus(duties: Sequence[Duty]) -> Iterator[Finding]:
    try:
        found = survey(duties, os.environ)
        ours = [found.gpu_of(duty).selector for duty in duties if duty.gpu is not None]
    except HostlessError as error:
        yield Finding.from_error("gpu", Verdict.FAILURE, error, "see `nvidia-smi`")
        return
    if ours:  # the doctor tries the first visible one, which could be somebody else's
        os.environ.update(BY_BUS | dict(os.environ) | {VISIBLE: ",".join(ours)})


def _check_etcd() -> Finding:
    if path := shutil.which(ETCD):
        return Finding("etcd", Verdict.OK, path)
    remedy = "install it (`apt install etcd-server`), or give `etcd` the URL of one that runs"
    return Finding("etcd", Verdict.FAILURE, "There is no `etcd` on the PATH", remedy)


def _check_etcd_names(duties: Sequence[Duty]) -> list[Finding]:
    """A name that only ssh knows would leave the roles waiting until the launch's time is up."""
    location = etcd_location(duties)
    if location is None:
        return []
    for endpoint in location.endpoints:
        with suppress(HostlessError):
            endpoint.address.resolve()
            return []
    remedy = "give its machine an `address` under [machine.NAME], or correct `etcd`"
    return [Finding("etcd", Verdict.FAILURE, f"The host of etcd at {location} is unknown", remedy)]


def _check_listener(duty: Duty, text: str) -> Finding:
    try:
        address = Address.parse(text).resolve()
        family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
        socket.create_server(address, family=family).close()
    except HostlessError as error:
        return Finding.from_error("listen", Verdict.FAILURE, error, "check the host")
    except OSError as error:
        remedy = {
            errno.EADDRINUSE: "stop what listens there, or give it another `port`",
            errno.EACCES: "give it a `port` of 1024 or above",
        }.get(error.errno or 0, "give this machine an `address` that it has")
        cause = os.strerror(error.errno) if error.errno else error
        detail = f"{duty.name} cannot listen at {text} ({cause})"
        return Finding("listen", Verdict.FAILURE, detail, remedy)
    return Finding("listen", Verdict.OK, f"{text} is free for {duty.name}")
