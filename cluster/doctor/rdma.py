"""Everything that the verbs fabric needs of this machine."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import HostlessError
from ...gpu_runtime.options import DEFAULT_FRONTENDS, DEFAULT_SEQUENCES
from ...nic import memlock, verbs, verbs_library
from ...nic.fabric_options import FabricOptions
from ...nic.port_choice import PortChoice
from ...nic.rdma_ports import INFINIBAND, SYSFS, find_ports
from ...ringbuf.slot_shape import SlotShape
from .device_files import check_device_file
from .findings import Finding, Verdict
from .ports import check_ports

LARGEST_MTU = 4096
INSTALL = "install libibverbs1 and ibverbs-providers"


def check_rdma(options: FabricOptions, root: Path = Path("/")) -> Iterator[Finding]:
    fault = verdict_without_verbs(options)
    ports = find_ports(root / SYSFS.relative_to("/"))
    if not ports:
        yield Finding(
            "port",
            fault,
            "This machine has no RDMA device, which leaves the shm and tcp fabrics",
            "if it has an adapter, load the driver (such as `modprobe mlx5_ib`); "
            "`hostless testbed up` tries RDMA without one",
        )
        return
    library = _check_library(fault)
    yield library
    choice = yield from check_ports(ports, options, fault)
    if choice:
        device_file = check_device_file(choice.port.device, root, fault)
        yield device_file
        if library.status is device_file.status is Verdict.OK:
            yield from _check_provider(choice, fault)
    yield _check_memlock(fault)


def verdict_without_verbs(options: FabricOptions) -> Verdict:
    """`auto` falls back to another fabric, so it fails only one who has asked for RDMA."""
    return Verdict.FAILURE if options.insists_on_rdma else Verdict.WARNING


def _check_library(fault: Verdict) -> Finding:
    try:
        verbs_library.require_library()
    except HostlessError as error:
        return Finding.from_error("libibverbs", fault, error, INSTALL)
    return Finding("libibverbs", Verdict.OK, "It loads")


def _check_provider(choice: PortChoice, fault: Verdict) -> Iterator[Finding]:
    port = choice.port
    try:
        mtu = verbs_library.port_mtu(port.device, port.number)
    except HostlessError as error:
        yield Finding.from_error("provider", fault, error, INSTALL)
        return
    yield Finding("provider", Verdict.OK, f"libibverbs opens {port.device}")
    detail = f"{port} sends packets of up to {mtu} bytes"
    if mtu >= LARGEST_MTU:
        yield Finding("mtu", Verdict.OK, detail)
        return
    remedy = (
        "raise the partition's MTU in the subnet manager"
        if port.link_layer == INFINIBAND
        else f"run `ip link set {choice.gid.netdev or 'INTERFACE'} mtu 4200`, "
        "but only once every switch on the way takes frames of that size"
    )
    yield Finding("mtu", Verdict.WARNING, f"{detail}, and {LARGEST_MTU} is faster", remedy)


def _check_memlock(fault: Verdict) -> Finding:
    # The context length sets a slot's credits, not its size. Any common vocabulary fills its room
    # for masks.
    shape = SlotShape.for_engine(
        seats=DEFAULT_SEQUENCES, logit_rows=DEFAULT_SEQUENCES, max_length=1, vocab_size=2**17
    )
    engine, frontend = (verbs.locked_bytes(shape, count) for count in (DEFAULT_FRONTENDS, 1))
    needs = f"an engine needs {engine:,} bytes at its defaults, and a frontend {frontend:,}"
    limit = memlock.lockable_bytes()
    detail = f"No limit: {needs}" if limit is None else f"The limit is {limit:,} bytes: {needs}"
    if limit is None or limit >= engine:
        return Finding("memlock", Verdict.OK, detail)
    return Finding("memlock", fault, detail, memlock.REMEDY)
