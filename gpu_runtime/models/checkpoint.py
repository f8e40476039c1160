"""A model's safetensors files, checked against what its step program reads."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import HostlessError
from ...kernels.operations import Tensor
from .config import EMBEDDING, LM_HEAD
from .expert_names import respelt
from .files import ModelFiles, damaged, quoted
from .missing import missing_weights
from .settings import Settings
from .shard import StoredTensor, read_shard
from .weights import Dtype

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# Older versions of `transformers` saved these, though they follow from the config.
_DERIVED = ("rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached")


class Checkpoint:
    def __init__(self, files: ModelFiles) -> None:
        self._model = str(files)
        self._stored: dict[str, StoredTensor] = {}
        for path in _shard_paths(files):
            for stored in read_shard(path):
                self._add(stored)

    def dtype(self, tensor: Tensor) -> Dtype:
        return Dtype(self._stored[tensor.name].dtype_name)

    def chunks(self, tensor: Tensor) -> Iterator[tuple[int, NDArray[Any]]]:
        return self._stored[tensor.name].chunks()

    def tie_head(self) -> bool:
        """Leaves the embedding to serve as the head, whichever of the two was saved.

        Returns False if both were saved and they differ: `transformers` then uses both.
        """
        embedding, head = self._stored.get(EMBEDDING), self._stored.get(LM_HEAD)
        if head and embedding and not _same_values(embedding, head):
            return False
        if head:
            self._stored.setdefault(EMBEDDING, self._stored.pop(LM_HEAD))
        return True

    def verify(self, tensors: list[Tensor]) -> None:
        """The checkpoint must hold these tensors and no others."""
        # Shapes first: a router's says more than the experts that seem to be missing.
        for tensor in (tensor for tensor in tensors if tensor.name in self._stored):
            if (found := self._stored[tensor.name].tensor).shape != tensor.shape:
                raise self._mismatch(
                    f"has {found.name} of shape {quoted(found.shape)} and not {tensor.shape}"
                )
        if missing := [tensor.name for tensor in tensors if tensor.name not in self._stored]:
            if missing == [LM_HEAD]:
                raise HostlessError(
                    f"{self._model} has no {LM_HEAD}; if its embedding is also its head, "
                    "set tie_word_embeddings to true in config.json"
                )
            raise self._mismatch(f"lacks {_some(missing)}")
        if unused := sorted(self._stored.keys() - {tensor.name for tensor in tensors}):
            as_stored = [self._stored[name].tensor.name for name in unused]
            raise self._mismatch(f"has {_some(as_stored)}, which nothing would read")

    def _add(self, stored: StoredTensor) -> None:
        name = stored.tensor.name
        if name.endswith(_DERIVED):
            return
        if stored.dtype_name not in Dtype.__members__:
            raise HostlessError(
                f"{self._model} stores {quoted(name)} as {quoted(stored.dtype_name)}, which is "
                "not supported; use the model's bf16, f16 or f32 version"
            )
        for ours, piece in respelt(stored):
            if ours in self._stored:
                other = quoted(self._stored[ours].path.name)
                raise damaged(stored.path, f"holds {quoted(name)}, and so does {other}")
            self._stored[ours] = piece

    def _mismatch(self, cause: str) -> HostlessError:
        return HostlessError(
            f"the checkpoint of {self._model} {cause}; "
            "check that config.json and the weights come from the same model"
        )


def _shard_paths(files: ModelFiles) -> Iterator[Path]:
    if single := files.find(SINGLE_FILE):
        yield single
        return
    if not files.find(INDEX_FILE):
        raise missing_weights(files)
    for name in _shard_names(Settings.read(files, INDEX_FILE)):
        path = files.find(name)
        if path is None:
            raise HostlessError(
                f"{files} lacks {quoted(name)}, which {INDEX_FILE} lists; finish its download"
            )
        yield path


def _shard_names(index: Settings) -> list[str]:
    names = list(index.section("weight_map").values.values())
    if not names or not all(isinstance(name, str) and name.isprintable() for name in names):
        raise damaged(index.path, "has no valid weight_map")
    paths = sorted({PurePosixPath(name) for name in set(names)})
    for path in paths:
        if path.is_absolute() or ".." in path.parts:
            raise damaged(index.path, f"lists {quoted(str(path))}, outside the model's folder")
    return [str(path) for path in paths]


def _same_values(one: StoredTensor, other: StoredTensor) -> bool:
    shape = one.tensor.shape
    if (shape, one.dtype_name) != (other.tensor.shape, other.dtype_name):
        return False
    if len(shape) != 2 or 0 in shape:
        return False
    pairs = zip(one.chunks(), other.chunks(), strict=True)
    return all(np.array_equal(left, right) for (_, left), (_, right) in pairs)


def _some(names: list[str]) -> str:
    return quoted(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")
