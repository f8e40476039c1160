"""The CUDA driver, through cuda-bindings. No finalizer here ever calls it."""

from contextlib import suppress
from typing import Any, Self

from cuda.bindings import driver as cu

from ...errors import HostlessError
from ...kernels.step import Chip
from .presence import require_gpu

OLDEST_DRIVER = 13000  # the CUDA version that it supports; our cubins come from CUDA 13.0
OLDEST_DRIVER_RELEASE = 580
OLDEST_CAPABILITY = 80
LONGEST_NAME = 256
# Where these run out of memory, a smaller KV cache is no help.
_OUT_OF_MEMORY_REMEDIES = {
    "cuDevicePrimaryCtxRetain": (
        "stop what `nvidia-smi` lists, or choose another GPU with CUDA_VISIBLE_DEVICES"
    ),
    **dict.fromkeys(("cuMemHostAlloc", "cuMemHostRegister"), "free some of the host's memory"),
}


class CudaError(HostlessError):
    def __init__(self, function: str, name: str) -> None:
        remedy = (
            _OUT_OF_MEMORY_REMEDIES.get(
                function, "lower --gpu-memory-utilization or --kv-cache-tokens"
            )
            if name == "CUDA_ERROR_OUT_OF_MEMORY"
            else "check `nvidia-smi` and the kernel's log"
        )
        super().__init__(f"{function} failed with {name}; {remedy}.")
        self.function, self.name = function, name


def call(function: str, *arguments: Any) -> Any:
    """Returns what the function gives beside its status: None, one value or a tuple."""
    status, *values = getattr(cu, function)(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise CudaError(function, status.name)
    return tuple(values) if len(values) > 1 else next(iter(values), None)


def release(function: str, handle: Any) -> None:
    """It never fails. After a fault every call would, and the first error says most."""
    with suppress(CudaError):
        call(function, handle)


class Gpu:
    """The first visible GPU, its primary context and one stream. It owns all that it hands out."""

    def __init__(self) -> None:
        self._undo: list[tuple[str, Any]] = []
        self._modules: dict[bytes, Any] = {}
        self.abandoned = False
        require_gpu()
        self.driver_version: int = call("cuDriverGetVersion")
        _check_driver(self.driver_version)
        call("cuInit", 0)
        self.device = call("cuDeviceGet", 0)
        self.chip = self._describe()
        _check_chip(self.chip)
        self.context = call("cuDevicePrimaryCtxRetain", self.device)
        self.at_close("cuDevicePrimaryCtxRelease", self.device)
        try:
            self.make_current()
            self.stream = call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        except CudaError:
            self.close()
            raise
        self.at_close("cuStreamDestroy", self.stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def make_current(self) -> None:
        """Each other thread calls this before anything else."""
        call("cuCtxSetCurrent", self.context)

    def attribute(self, name: str) -> int:
        """`name` is what follows CU_DEVICE_ATTRIBUTE_ in cuda.h."""
        key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", key, self.device))

    def memory_info(self) -> tuple[int, int]:
        """Free bytes, and all bytes."""
        free, total = call("cuMemGetInfo")
        return free, total

    def allocate(self, size: int) -> int:
        """The address is a multiple of 256, and the memory holds anything."""
        address = int(call("cuMemAlloc", max(size, 1)))
        self.at_close("cuMemFree", address)
        return address

    def fill(self, address: int, size: int, byte: int = 0) -> None:
        """In the stream's order. It may return before it is done."""
        if size:
            call("cuMemsetD8Async", address, byte, size, self.stream)

    def upload(self, address: int, buffer: Any) -> None:
        """Copies any contiguous buffer, after all that the stream holds, and waits."""
        if size := memoryview(buffer).nbytes:
            call("cuMemcpyHtoDAsync", address, buffer, size, self.stream)
            self.synchronize()

    def download(self, address: int, size: int) -> bytes:
        buffer = bytearray(size)
        if size:
            call("cuMemcpyDtoHAsync", buffer, address, size, self.stream)
            self.synchronize()
        return bytes(buffer)

    def map_host(self, address: int, size: int) -> int:
        """Pins host memory, which must stay mapped until `close`. Returns the GPU's address."""
        call("cuMemHostRegister", address, size, cu.CU_MEMHOSTREGISTER_DEVICEMAP)
        self.at_close("cuMemHostUnregister", address)
        return int(call("cuMemHostGetDevicePointer", address, 0))

    def load(self, cubin: bytes, name: str) -> Any:
        """A CUfunction, with all its code on the GPU."""
        if cubin not in self._modules:
            self._modules[cubin] = call("cuModuleLoadData", cubin)
            self.at_close("cuModuleUnload", self._modules[cubin])
        # This loads the function even where the driver was started with lazy loading.
        return call("cuModuleGetFunction", self._modules[cubin], name.encode())

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self.stream)

    def at_close(self, function: str, handle: Any) -> None:
        """`close` makes these calls, the latest first."""
        self._undo.append((function, handle))

    def abandon(self) -> None:
        """Leaves everything to the process's exit: freeing waits for a kernel that still runs."""
        self.abandoned = True
        self._undo.clear()

    def close(self) -> None:
        """Only once nothing runs. It may be called again."""
        while self._undo:
            release(*self._undo.pop())

    def _describe(self) -> Chip:
        name = call("cuDeviceGetName", LONGEST_NAME, self.device).partition(b"\0")[0]
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return Chip(
            name=name.decode(errors="replace"),
            capability=10 * major + minor,
            multiprocessors=self.attribute("MULTIPROCESSOR_COUNT"),
            shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )


def _check_driver(version: int) -> None:
    if version < OLDEST_DRIVER:
        raise HostlessError(
            f"The NVIDIA driver supports CUDA {_dotted(version)} and Hostless needs "
            f"{_dotted(OLDEST_DRIVER)}; install driver {OLDEST_DRIVER_RELEASE} or later, "
            "or use --device cpu."
        )


def _check_chip(chip: Chip) -> None:
    if chip.capability < OLDEST_CAPABILITY:
        raise HostlessError(
            f"{chip.name} is sm_{chip.capability} and Hostless needs sm_{OLDEST_CAPABILITY} or "
            "later; choose another GPU with CUDA_VISIBLE_DEVICES, or use --device cpu."
        )


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
