"""Which GPUs and RDMA ports work here.

A process of its own finds out, since a driver may hang, and stays in whatever has loaded it.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ...errors import HostlessError
from .messages import Duty

SURVEY_SECONDS = 60.0
VISIBLE = "CUDA_VISIBLE_DEVICES"
# The order of nvidia-smi and of Slurm. CUDA's own puts the fastest first.
BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


class Gpu(msgspec.Struct, frozen=True):
    selector: str  # what CUDA_VISIBLE_DEVICES calls it
    bus: str  # its PCI address


class Port(msgspec.Struct, frozen=True):
    device: str
    number: int
    rate: float  # Gb/s

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


class Survey(msgspec.Struct, frozen=True):
    gpus: tuple[Gpu, ...] = ()
    ports: tuple[Port, ...] = ()

    def gpu_of(self, duty: Duty) -> Gpu:
        assert duty.gpu is not None
        if not 0 <= duty.gpu < len(self.gpus):
            shown = ", ".join(gpu.selector for gpu in self.gpus) or "none"
            raise HostlessError(
                f"{duty.name} wants GPU {duty.gpu}, counted from 0, of the {len(self.gpus)} that "
                f"are visible ({shown}); check `nvidia-smi` and {VISIBLE}, or change `gpus`."
            )
        return self.gpus[duty.gpu]


def survey(duties: Sequence[Duty], env: Mapping[str, str]) -> Survey:
    if all(duty.gpu is None for duty in duties):
        return Survey()
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            env={**BY_BUS, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SURVEY_SECONDS,
        )
        return msgspec.json.decode(done.stdout.rpartition(b"\n")[2], type=Survey)
    except (subprocess.TimeoutExpired, msgspec.DecodeError) as error:
        raise HostlessError(
            f"The GPU or RDMA driver crashed, or has not answered in {SURVEY_SECONDS:g} s; "
            "see `hostless doctor` and `dmesg`."
        ) from error


def visible_gpus() -> list[Gpu]:
    from ...gpu_runtime.cuda.presence import LIBRARY, NoGpuError, require_gpu

    try:
        require_gpu()
    except NoGpuError:
        return []
    driver, count, device = ctypes.CDLL(LIBRARY), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    listed = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else None
    gpus = []
    for index in range(count.value):
        bus = ctypes.create_string_buffer(32)
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetPCIBusId(bus, len(bus), device)
        gpus.append(Gpu(listed[index].strip() if listed else str(index), bus.value.decode()))
    return gpus


def working_ports(root: Path = Path("/")) -> list[Port]:
    """An engine that is given a port insists on it, so each must pass all of doctor's checks."""
    from ...nic.fabric_options import FabricOptions
    from ...nic.rdma_ports import SYSFS, find_ports
    from ..doctor.findings import Verdict, worst
    from ..doctor.rdma import check_rdma

    def works(port: Port) -> bool:
        return worst(check_rdma(FabricOptions(rdma_device=str(port)), root)) is not Verdict.FAILURE

    found = find_ports(root / SYSFS.relative_to("/"))
    return list(filter(works, (Port(port.device, port.number, port.rate) for port in found)))


if __name__ == "__main__":
    result = Survey(tuple(visible_gpus()), tuple(working_ports()))
    os.write(1, b"\n" + msgspec.json.encode(result))
