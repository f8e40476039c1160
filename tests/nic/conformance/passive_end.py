"""An engine's memory, handshake and listeners, with no model. Tests play the device by hand."""

import zlib
from contextlib import ExitStack, closing

import zmq

from hostless._native import ffi, lib
from hostless.gpu_runtime.engine_memory import EngineMemory
from hostless.nic.address import Address
from hostless.nic.engine_fabrics import EngineFabrics
from hostless.nic.engine_info import EngineInfo, Limits, TextAssets
from hostless.nic.fabric_options import FabricOptions
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from hostless.nic.handshake import HandshakeServer
from hostless.nic.listeners import Listeners
from hostless.ringbuf.slot_shape import SlotShape

from .common import COUNTER, DATA, KEY, SEEN, End, until
from .echo_device import echo

SWEEP_MS = 100
NO_MODEL = EngineInfo(
    model_name="none",
    fingerprint=Fingerprint(**dict.fromkeys(IDENTITY_FIELDS, "none")),
    limits=Limits(vocab_size=0, max_model_len=0, kv_cache_tokens=0),
    text=TextAssets(
        tokenizer_json=b"", chat_template=None, special_tokens={}, end_ids=(), sampling_defaults={}
    ),
)


class DevicelessMemory(EngineMemory):
    """It takes each change of a lease at once, as an idle device would."""

    def __init__(self, shape, connections):
        super().__init__(shape, connections)
        self.leases = {}
        self._words = ffi.from_buffer("HlControl *", self.control.map())

    def lease(self, **options):
        if lease := super().lease(**options):
            self.leases[lease.index] = lease
        return lease

    def give_back(self, lease):
        super().give_back(lease)
        del self.leases[lease.index]
        self._words.lease_taken[lease.index] = self._words.lease[lease.index]


class PassiveEnd(End):
    """Where a method speaks of the slot, it is the first."""

    def __init__(self, fabric, host, shape, connections):
        self._stack = stack = ExitStack()
        self._shape = SlotShape(**shape)
        self._slots = stack.enter_context(closing(DevicelessMemory(self._shape, connections)))
        self.memory = memoryview(self._slots.slots[0].map())
        self._status = self._slots.status.map()
        self._handshakes = stack.enter_context(closing(HandshakeServer(Address(host, 0), KEY)))
        fabrics = stack.enter_context(closing(EngineFabrics(FabricOptions(fabric=fabric), host)))
        self._listeners = Listeners(fabrics, self._slots, NO_MODEL, self._shape)
        stack.callback(self._listeners.close)

    def close(self):
        self._stack.close()

    def attend_until_readable(self, caller):
        readable = {}
        while caller.fileno() not in readable:
            poller = zmq.Poller()
            for source in (caller.fileno(), self._handshakes.socket, *self._listeners.watched()):
                poller.register(source, zmq.POLLIN)
            readable = dict(poller.poll(SWEEP_MS))
            self._listeners.handle(readable)
            if self._handshakes.socket in readable:
                self._handshakes.answer_one(self._listeners)

    def address(self):
        return self._handshakes.address

    def epochs(self):
        """Of the slots that are lent."""
        return [lease.epoch for lease in self._slots.leases.values()]

    def revoke(self, epoch):
        self._listeners.withdraw(epoch)

    def close_slot(self, state):
        self._slots.leases[0].header.device.state = state

    def put_status(self, offset, data):
        self._status[offset : offset + len(data)] = data

    def digest(self):
        """Of all that a peer can reach."""
        return zlib.crc32(self.memory), zlib.crc32(self._status)

    def watch(self, rounds, size):
        """The other half of `ActiveEnd.publish`. Returns the rounds whose counter came first."""
        counter, early = ffi.from_buffer("uint64_t[]", self.memory[COUNTER:SEEN]), []
        for number in range(1, rounds + 1):
            while (value := lib.hl_load_counter(counter)).to_bytes(8) == bytes([number - 1]) * 8:
                pass
            last = self.memory[DATA + size - 1]
            if {last, *value.to_bytes(8), *self.get(DATA, size)[::64]} != {number}:
                early.append(number)
            self.put(SEEN, bytes([number]))
        return early

    def revoke_under_fire(self, epoch):
        """Once WRITEs arrive. Returns the digest as it was when the revocation returned."""
        until(lambda: self.memory[DATA])
        self.revoke(epoch)
        return self.digest()

    def echo(self):
        return echo(self._slots.leases[0], self.memory, self._shape)
