"""Loads a model for the CPU device and launches it."""

import os
from contextlib import ExitStack, closing
from typing import Any

from ..._native import ffi, lib
from ...nic.memory_file import MemoryFile
from ...ringbuf.records import BLOCK_TOKENS
from ..capacity import Capacity, decide_capacity
from ..engine_memory import EngineMemory
from ..machine import available_memory
from ..models.load import Model
from ..options import EngineOptions
from ..scheduler_config import CPU_PACE
from .build import CpuBuild
from .lowering import lower
from .memory_plan import ActivationPlan, WeightPlan
from .packing import pack_weights
from .process import DeviceProcess

NO_FILE = -1


class CpuDevice:
    pace = CPU_PACE
    medium = "CPU"

    def __init__(self, model: Model, build: CpuBuild, threads: int) -> None:
        self._model, self._build, self._threads = model, build, threads
        self._plan = WeightPlan(model.program, model.weights, build.lanes)
        self._files = ExitStack()
        heads = model.program.heads
        self._kv_shape = {
            "layers": model.program.layers,
            "query_heads": heads.query,
            "kv_heads": heads.kv,
            "head_width": heads.width,
        }
        self.weight_bytes = self._plan.size
        self.block_bytes: int = lib.hl_cpu_block_bytes(ffi.new("HlKvShape *", self._kv_shape))
        self.kv_layout = f"cpu, float16, {BLOCK_TOKENS} tokens in {self.block_bytes} bytes"
        self.kv_settings = {"device": "cpu", "KV dtype": "f16", "block size": str(BLOCK_TOKENS)}
        self.description = f"CPU ({build.name}, {threads} thread{'s' * (threads > 1)})"

    def plan(self, options: EngineOptions) -> Capacity:
        return decide_capacity(
            options,
            max_positions=self._model.max_positions,
            weight_bytes=self.weight_bytes,
            block_bytes=self.block_bytes,
            memory=available_memory(),
        )

    def load(self) -> str:
        self._weights = self._new_file("weights", self.weight_bytes)
        return pack_weights(self._plan, self._model.weights, self._weights, self._threads)

    def launch(self, scheduler: Any, memory: EngineMemory) -> DeviceProcess:
        program = self._model.program
        activations = ActivationPlan(program, scheduler.token_budget, scheduler.logit_budget)
        operations = [lower(op, self._plan, activations) for op in program.operations]
        memory.kv_pool = self._new_file("kv", scheduler.blocks * self.block_bytes)
        files = {
            "weights_fd": self._weights.fd,
            "kv_fd": memory.kv_pool.fd,
            "control_fd": memory.control.fd,
            "status_fd": memory.status.fd,
            "directory_fd": _descriptor(memory.directory),
            "pulls_fd": _descriptor(memory.pulls),
            "contents_fd": _descriptor(memory.contents),
            "doorbell_fd": memory.doorbell,
            "mover_doorbell_fd": memory.mover_doorbell,
        }
        slots = [slot.fd for slot in memory.slots]
        launch = {
            "scheduler": scheduler[0],
            "kv": self._kv_shape,
            "instruction_set": self._build.index,
            "threads": self._threads,
            "operations": len(operations),
            "activation_bytes": activations.size,
            "slot_fds": slots,
            "slot_doorbell_fds": memory.slot_doorbells,
            **files,
        }
        encoded = ffi.buffer(ffi.new("HlCpuLaunch *", launch))[:]
        encoded += ffi.buffer(ffi.new("HlOperation[]", operations))[:]
        file = self._new_file("launch", len(encoded))
        os.pwrite(file.fd, encoded, 0)
        inherited = {file.fd, *files.values(), *slots, *memory.slot_doorbells} - {NO_FILE}
        return DeviceProcess([*self._build.command, str(file.fd)], sorted(inherited))

    def close(self) -> None:
        self._files.close()

    def _new_file(self, name: str, size: int) -> MemoryFile:
        return self._files.enter_context(closing(MemoryFile(name, size)))


def _descriptor(file: MemoryFile | None) -> int:
    return file.fd if file else NO_FILE
