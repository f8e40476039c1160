import logging
from contextlib import closing

import numpy as np
import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.cpu.build import choose_build
from hostless.gpu_runtime.cpu.device import CpuDevice
from hostless.gpu_runtime.cuda import uploader
from hostless.gpu_runtime.cuda.weights import WeightLayout
from hostless.gpu_runtime.models import weights as chunking
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.weight_reader import program_weights
from hostless.gpu_runtime.models.weights import Dtype, to_float32
from hostless.kernels.int8_rows import row_bytes
from hostless.kernels.operations import Constants, Matrix
from hostless.kernels.step import row_stride
from hostless.testbed.tiny_models import write_tiny_model
from support.numerics import RAGGED, edited_tensors
from support.quantised import quantised

DTYPES = {"bf16": Dtype.BF16, "fp16": Dtype.F16, "fp32": Dtype.F32}


def write_model(folder, dtype):
    write_tiny_model(folder, "qwen2", dtype="f16" if dtype == "mixed" else dtype, **RAGGED)
    if dtype == "mixed":
        with edited_tensors(folder) as tensors:
            name = "model.layers.1.self_attn.k_proj.weight"
            tensors[name] = tensors[name].astype(np.float32) * 1e6  # beyond float16
    return load_model(str(folder))


def stored_values(model, weight):
    if isinstance(weight, Constants):
        return np.float32(weight.values)
    return np.concatenate(
        [
            to_float32(rows, model.weights.dtype(part))
            for part in weight.parts
            for _, rows in model.weights.chunks(part)
        ]
    )


@pytest.mark.parametrize(
    ("dtype", "element", "rounding", "converted"),
    [
        ("bf16", "bf16", 0, None),
        ("f16", "fp16", 0, None),
        ("f32", "bf16", 2**-8, "f32"),
        ("mixed", "bf16", 2**-8, "f16 and f32"),
    ],
)
def test_weights_arrive_padded_in_16_bits_and_with_the_cpu_devices_digest(
    gpu, tmp_path, monkeypatch, caplog, dtype, element, rounding, converted
):
    # So that tensors span chunks, and chunks span buffers.
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(uploader, "BUFFER_BYTES", 2500)
    model = write_model(tmp_path, dtype)
    layout = WeightLayout(model.program, model.weights)
    base = gpu.allocate(layout.size)
    with caplog.at_level(logging.INFO):
        digest = layout.upload(gpu, base)

    with closing(CpuDevice(model, choose_build(), threads=2)) as cpu:
        assert digest == cpu.load()
    assert (f"Converting the {converted} weights" in caplog.text) if converted else not caplog.text
    for weight in program_weights(model.program):
        expected, pointer = stored_values(model, weight), layout.pointer(weight, base)
        is_matrix = isinstance(weight, Matrix)
        if is_matrix:
            inputs = expected.shape[1]
            expected = np.pad(expected, ((0, 0), (0, row_stride(inputs) - inputs)))
        assert (pointer.element, pointer.address % 256) == (element if is_matrix else "fp32", 0)
        kind = DTYPES[pointer.element]
        raw = gpu.download(pointer.address, expected.size * kind.itemsize)
        actual = to_float32(np.frombuffer(raw, kind.storage), kind).reshape(expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=rounding if is_matrix else 0)


@pytest.mark.parametrize(
    ("architecture", "dtype", "load_format"),
    [("qwen2", "f16", "auto"), ("mixtral", "f32", "auto"), ("llama", "bf16", "dummy")],
)
def test_int8_rows_arrive_with_their_scales_and_routers_stay_as_they_are(
    gpu, tmp_path, monkeypatch, architecture, dtype, load_format
):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(uploader, "BUFFER_BYTES", 2500)
    write_tiny_model(tmp_path, architecture, dtype=dtype, **RAGGED)
    model = load_model(str(tmp_path), load_format=load_format, quantization="int8")
    layout = WeightLayout(model.program, model.weights)
    base = gpu.allocate(layout.size)
    layout.upload(gpu, base)

    for matrix in (each for each in program_weights(model.program) if isinstance(each, Matrix)):
        pointer = layout.pointer(matrix, base)
        assert pointer.element == ("bf16" if matrix.exact else "i8")
        if not matrix.exact:
            values, scales = quantised(stored_values(model, matrix))
            rows, width = len(values), values[0].size
            raw = gpu.download(pointer.address, rows * row_bytes(matrix.inputs))
            stored = np.frombuffer(raw, np.int8).reshape(rows, -1)
            np.testing.assert_array_equal(stored[:, :width], values.reshape(rows, -1))
            tail = to_float32(stored[:, width:].view(np.uint16), Dtype.BF16)
            padding = (0, 0), (0, tail.shape[1] - scales.shape[1])
            np.testing.assert_array_equal(tail, np.pad(scales[..., 0], padding))


def test_a_weight_that_int8_cannot_hold_is_named(gpu, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"
    with edited_tensors(write_tiny_model(tmp_path, dtype="f16")) as tensors:
        tensors[name][77, 5] = np.inf
    model = load_model(str(tmp_path), quantization="int8")
    layout = WeightLayout(model.program, model.weights)
    with pytest.raises(HostlessError, match=f"Row 77 of .{name}. holds a NaN or an infinity"):
        layout.upload(gpu, gpu.allocate(layout.size))
