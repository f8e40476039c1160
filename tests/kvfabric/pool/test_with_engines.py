"""A real pool, which takes blocks from one real engine and serves them to another."""

import asyncio
import random
import resource
import shutil
import signal
import subprocess
from array import array
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from hostless.cli.pool import LEAST_BYTES
from hostless.kvfabric.block_names import BlockNames
from hostless.kvfabric.watcher import Watcher
from hostless.nic.address import Address
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.fetcher import Fetcher
from hostless.nic.handshake import NotReady, RefusedError
from hostless.nic.introductions import describe, introduce
from hostless.nic.kv_offer import Peer
from hostless.ringbuf.records import KvSource
from support.links import KEY, PATIENCE, Reply, connected, generate, request, until
from support.processes import HOSTLESS, Engine, Pool, frozen, wait_until

pytestmark = pytest.mark.slow

BLOCKS = 8  # of a prompt
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
FILL_A_SMALL_DISK = """
mount -t tmpfs -o size=8m tmpfs "$0" || exit
cat /dev/zero > "$0/filler" 2> /dev/null
exec "$@"
"""


def run(awaitable):
    return asyncio.run(asyncio.wait_for(awaitable, PATIENCE))


def offer_of(node):
    with suppress(NotReady):
        return run(describe(Address.parse(node.address), KEY, None))


def connect(node, source):
    offer = wait_until(lambda: offer_of(source))
    arguments = Address.parse(node.address), KEY, [Peer(offer.node, source.address)]
    wait_until(lambda: offer.node in run(introduce(*arguments, offer.fingerprint)).sources)


class Names:
    """What a frontend learns by watching a node."""

    def __init__(self):
        self.held = set()

    def on_reset(self, offer):
        self.held.clear()

    def on_held(self, names):
        self.held.update(names)

    def on_changes(self, changes):
        for change in changes:
            (self.held.add if change.stored else self.held.discard)(change.name)

    def on_look(self):
        pass


def await_blocks(pool, *prompts, written=True):
    wanted = {p.names[at : at + 16] for p in prompts for at in range(0, len(p.names), 16)}

    async def watch():
        names = Names()
        watcher = Watcher(Address.parse(pool.address), KEY, FabricOptions(), None, names)
        watcher.start()
        try:
            await until(lambda: wanted <= names.held and not (written and watcher.status.waiting))
        finally:
            await watcher.close()

    run(watch())


class Prompt:
    """Computed at once by the first engine. No other test has it."""

    rng = random.Random(0)

    def __init__(self, engines):
        first, self._second = engines
        self._ids = [self.rng.randrange(10, 200) for _ in range(16 * BLOCKS + 1)]
        names = BlockNames(KEY, offer_of(first).fingerprint)
        self.names = names.blocks(names.tenant(""), array("I", self._ids))
        [self._computed] = generate(first, request(self._ids, 4, logprobs=3))

    def fetch(self, pool):
        async def fetch():
            with closing(Fetcher(Address.parse(pool.address), KEY)) as fetcher:
                return await fetcher.fetch(self.names)

        return run(fetch())

    def blocks_served_by(self, pool):
        """To the second engine, whose answer must be the first's, bit for bit."""
        connect(self._second, pool)
        source = KvSource(offer_of(pool).node, self.fetch(pool))
        [reply] = generate(self._second, request(self._ids, 4, logprobs=3, source=source))
        assert reply.outputs == self._computed.outputs
        return reply.final.cached_tokens // 16


@pytest.fixture(scope="module")
def engines(tiny_model):
    flags = ["--threads=1", "--max-model-len=512", "--kv-cache-tokens=2048", "--pull-timeout=60"]
    with Engine(tiny_model, *flags) as first, Engine(tiny_model, *flags) as second:
        yield first, second


@pytest.fixture(scope="module")
def block_bytes(engines):
    return offer_of(engines[0]).block_bytes


@pytest.mark.parametrize("fabric", ["shm", "tcp"])
def test_it_takes_old_and_new_blocks_and_serves_them_to_another_engine(engines, fabric):
    old = Prompt(engines)
    with Pool("--memory=16MiB", "--fabric", fabric) as pool:
        assert old.fetch(pool) == 0
        connect(pool, engines[0])
        new = Prompt(engines)
        await_blocks(pool, old, new)
        assert [old.blocks_served_by(pool), new.blocks_served_by(pool)] == [BLOCKS, BLOCKS]

        other = msgspec.structs.replace(offer_of(pool).fingerprint, tokenizer="another")
        with pytest.raises(RefusedError, match="tokenizer"):
            run(introduce(Address.parse(pool.address), KEY, [], other))
        pool.process.send_signal(signal.SIGTERM)
        assert pool.finish() == 0


def test_spilled_blocks_outlive_kill_9_and_a_damaged_one_is_recomputed(
    engines, block_bytes, tmp_path
):
    flags = ["--memory", 2 * BLOCKS * block_bytes, "--disk", tmp_path]
    with Pool(*flags, "--disk-size=64MiB") as pool:
        connect(pool, engines[0])
        prompts = [Prompt(engines) for _ in range(4)]
        await_blocks(pool, *prompts)
        assert prompts[0].blocks_served_by(pool) == BLOCKS
    [index] = tmp_path.glob("kv-*/index")
    place = index.read_bytes().index(prompts[2].names[5 * 16 : 6 * 16]) // 40
    with open(index.with_name("blocks"), "r+b") as blocks:
        blocks.seek(place * block_bytes + 100)
        blocks.write(b"rot")

    with Pool(*flags, "--disk-size=32MiB") as pool:
        connect(pool, engines[1])  # which has none of these
        await_blocks(pool, *prompts)
        assert [prompt.blocks_served_by(pool) for prompt in prompts[1:]] == [BLOCKS, 5, BLOCKS]
        assert pool.output().count("Dropped damaged blocks") == 1


def test_a_full_disk_stops_the_spill_alone_until_there_is_room(engines, tmp_path):
    mount = [*OWN_MOUNTS, "sh", "-c", FILL_A_SMALL_DISK, tmp_path]
    can_mount = shutil.which("unshare") and subprocess.run([*mount, "true"]).returncode == 0
    launcher = [*mount, *HOSTLESS] if can_mount else HOSTLESS
    with Pool("--memory=16MiB", "--disk", tmp_path, "--disk-size=1GiB", launcher=launcher) as pool:
        if not can_mount:
            connect(pool, engines[1])  # the limit would bind its memory too
            resource.prlimit(pool.process.pid, resource.RLIMIT_FSIZE, (4096, -1))
        connect(pool, engines[0])
        prompt = Prompt(engines)
        await_blocks(pool, prompt, written=False)
        wait_until(lambda: "Cannot write" in pool.output())
        assert prompt.blocks_served_by(pool) == BLOCKS

        disk = Path(f"/proc/{pool.process.pid}/root{tmp_path}")
        (disk / "filler").unlink(missing_ok=True)
        resource.prlimit(pool.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        await_blocks(pool, prompt)
        assert prompt.names[-16:] in next(disk.glob("kv-*/index")).read_bytes()
        assert [pool.output().count(text) for text in ("Cannot write", "Writing to")] == [1, 1]


def test_it_goes_on_taking_blocks_from_an_engine_whose_host_is_frozen(engines):
    async def compute_while_frozen(ids):
        async with connected(engines[0].address) as link:
            with frozen(engines[0].host):
                await Reply(link, request(ids, 1))
                await asyncio.to_thread(await_blocks, pool, SimpleNamespace(names=wanted))

    with Pool("--memory=16MiB") as pool:
        connect(pool, engines[0])
        await_blocks(pool, Prompt(engines))
        names = BlockNames(KEY, offer_of(pool).fingerprint)
        wanted = names.blocks(names.tenant(""), ids := array("I", range(10, 110)))
        run(compute_while_frozen(ids))


def test_too_little_memory_for_the_models_blocks_is_an_error(engines, block_bytes):
    if 3 * block_bytes < LEAST_BYTES:
        pytest.skip("the command line already refuses so little")
    with Pool("--memory", 3 * block_bytes) as pool:
        offer = offer_of(engines[0])
        peers = [Peer(offer.node, engines[0].address)]
        run(introduce(Address.parse(pool.address), KEY, peers, offer.fingerprint))
        assert pool.finish() == 1
        assert "hostless: --memory holds fewer than 4" in pool.output()
