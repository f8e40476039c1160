"""The guests' kernel and initramfs: made from Debian's kernel package, and cached."""

import fcntl
import hashlib
import logging
import lzma
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ...errors import HostlessError
from ..cache import cache_folder, unwritable
from .packages import UnavailableError, find, run_tool, static_busybox

log = logging.getLogger(__name__)

# The cloud flavour has no rdma_rxe.
KERNEL_PACKAGE = "linux-image-amd64"
MODULES = (
    *("virtio_pci", "virtio_net", "virtio_console", "9pnet_virtio", "9p", "overlay"),
    *("crc32_generic", "rdma_rxe"),  # rxe asks for its checksum only when a link is added
    "veth",  # so that the native back end runs in a guest too
)
INIT = Path(__file__).with_name("init.sh")


@dataclass(frozen=True)
class BootFiles:
    folder: Path

    @property
    def kernel(self) -> Path:
        return self.folder / "kernel"

    @property
    def initramfs(self) -> Path:
        return self.folder / "initramfs"


def boot_files() -> BootFiles:
    """A folder in the cache is whole or absent, and one process at a time makes it."""
    recipe = hashlib.sha256(INIT.read_bytes() + repr(MODULES).encode()).hexdigest()[:16]
    cache = cache_folder()
    files = BootFiles(cache / f"guest-{recipe}")
    try:
        if not _whole(files):
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "guest.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _whole(files):
                    _make(files, cache / "guest.draft")
    except OSError as error:
        raise unwritable(error) from error
    return files


def _whole(files: BootFiles) -> bool:
    return files.kernel.is_file() and files.initramfs.is_file()


def _make(files: BootFiles, draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    made = BootFiles(draft / "made")
    made.folder.mkdir(parents=True)
    try:
        unpacked = draft / "package"
        run_tool("dpkg-deb", "--extract", _download_kernel(draft), unpacked)
        kernel = next(unpacked.glob("boot/vmlinuz-*"))
        modules = _modules(unpacked, kernel.name.removeprefix("vmlinuz-"))
        _write(made.kernel, kernel.read_bytes())
        _write(made.initramfs, _initramfs(draft / "root", modules))
        shutil.rmtree(files.folder, ignore_errors=True)
        made.folder.rename(files.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _download_kernel(folder: Path) -> Path:
    if not find("apt-get"):
        raise UnavailableError(
            "The guests' kernel comes from Debian, and this machine has no apt-get; "
            "use Debian, or run the testbed as root on a kernel that has rdma_rxe."
        )
    try:
        depends = run_tool("apt-cache", "depends", KERNEL_PACKAGE).decode()
        if not (match := re.search(r"Depends: (linux-image-\d\S+)", depends)):
            raise HostlessError(f"apt does not know {KERNEL_PACKAGE}")
        log.info("Fetching %s for the guests, once", match[1])
        run_tool("apt-get", "download", match[1], cwd=folder)
    except HostlessError as error:
        raise UnavailableError(
            f"Cannot fetch Debian's kernel for the guests: {error}. Run: sudo apt-get update"
        ) from error
    return next(folder.glob("*.deb"))


def _modules(unpacked: Path, version: str) -> list[Path]:
    """In an order in which they load."""
    if not (unpacked / "lib").exists():
        (unpacked / "lib").symlink_to("usr/lib")
    run_tool("depmod", "--basedir", unpacked, version)
    plan = run_tool(
        *("modprobe", "--dirname", unpacked, "--set-version", version, "--config", os.devnull),
        *("--show-depends", "--all", *MODULES),
    )
    paths = re.findall(r"^insmod (.*\.ko(?:\.xz)?)", os.fsdecode(plan), re.MULTILINE)
    return [Path(path) for path in dict.fromkeys(paths)]


def _initramfs(root: Path, modules: list[Path]) -> bytes:
    busybox = static_busybox()
    assert busybox
    for name in ("bin", "modules"):
        (root / name).mkdir(parents=True)
    for source, name in ((busybox, "bin/busybox"), (INIT, "init")):
        shutil.copyfile(source, root / name)
        (root / name).chmod(0o755)
    for number, module in enumerate(modules):
        code = (
            lzma.decompress(module.read_bytes()) if module.suffix == ".xz" else module.read_bytes()
        )
        (root / "modules" / f"{number:02}-{module.name.removesuffix('.xz')}").write_bytes(code)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    return run_tool(busybox, "cpio", "-o", "-H", "newc", cwd=root, stdin=names.encode())


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
