"""The int8 format in numpy, apart from the product's quantiser."""

import shutil

import numpy as np

GROUP = 32
ROUTERS = (".gate.weight", ".router.layer.weight")


def quantised(weights):
    """Values as (..., groups, GROUP) and scales as (..., groups, 1), both in float32."""
    padding = [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % GROUP)]
    groups = np.pad(weights, padding).reshape(*weights.shape[:-1], -1, GROUP)
    exact = np.abs(groups).max(-1, keepdims=True) / np.float32(127)
    mantissa, exponent = np.frexp(exact)
    scales = np.ldexp(np.ceil(mantissa * 256) / 256, exponent)
    scales[exact < np.finfo(np.float32).tiny] = 0
    return np.rint(groups / np.where(scales, scales, 1)), scales


def dequantised(weights):
    values, scales = quantised(weights)
    return (values * scales).reshape(*weights.shape[:-1], -1)[..., : weights.shape[-1]]


def dequantised_copy(folder, to):
    """A float32 checkpoint at `to` of the weights that `--quantization int8` makes of `folder`."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(folder, to)
    for path in to.glob("*.safetensors"):
        tensors = {
            name: each.to(torch.float32, copy=True) for name, each in load_file(path).items()
        }
        for name, each in tensors.items():
            if each.ndim > 1 and not name.endswith(ROUTERS):
                each.copy_(torch.from_numpy(dequantised(each.numpy())))
        save_file(tensors, path, {"format": "pt"})
    return to
