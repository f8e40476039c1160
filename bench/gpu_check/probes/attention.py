"""RoPE with the KV write, and paged attention, against torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import torch

from ....gpu_runtime.cuda.driver import Gpu
from ....kernels.attention.launches import attention, rope_kv_write
from ....kernels.operations import Attention, Buffer, Heads, RopeKvWrite, Tensor, Vector
from ....kernels.step import Step, block_elements
from ....ringbuf.records import BLOCK_TOKENS
from ..batch import Batch, Run
from ..rig import Mismatch, Rig, compare

TOLERANCES = {"bf16": 0.02, "fp16": 0.003}
LAYERS, LAYER = 2, 1
EPSILON = 0.05  # large enough to be missed
FAR_ELEMENTS = 2**32
LLAMA_8B = Heads(32, 8, 128)
SMALL = Heads(6, 2, 16)  # in fp16, whose tolerance lets one wrong key show


class Layer:
    """One layer's attention over a batch. Every run has a random past in the pool."""

    def __init__(self, rig: Rig, multiprocessors: int, far: bool) -> None:
        self.rig, self.heads = rig, rig.step.heads
        self.step = replace(rig.step, chip=replace(rig.step.chip, multiprocessors=multiprocessors))
        if far:
            self.step = _with_far_blocks(rig, self.step)
        self.generator = torch.Generator().manual_seed(0)
        query, kv, width = self.heads.query, self.heads.kv, self.heads.width
        self.qkv, self.angles = Buffer("qkv", (query + 2 * kv) * width), Buffer("angles", width)
        self.output = Buffer("attended", query * width)
        for run in rig.batch.runs:
            pool = self.random(LAYERS, 2, kv, len(run.blocks) * BLOCK_TOKENS, width)
            pool[..., run.start :, :] = torch.nan
            for block, values in zip(run.blocks, pool.chunk(len(run.blocks), dim=3), strict=True):
                rig.put_block(block, values)

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator).to(self.rig.dtype).float()

    def stored(self, run: Run) -> torch.Tensor:
        """[layer][key, value][KV head][position][width]"""
        return torch.cat([self.rig.get_block(block) for block in run.blocks], dim=3).float()

    def check_rope(self, norms: bool, broken_token: int | None = None) -> float:
        rig, heads = self.rig, self.heads
        qkv = self.random(rig.batch.tokens, heads.query + 2 * heads.kv, heads.width)
        qkv[:, : heads.query] *= 2  # so that single keys matter
        if broken_token is not None:
            qkv[broken_token, -heads.kv :, -1] = torch.inf
        turns = self.random(rig.batch.tokens, heads.width // 2) * 3
        rig.put(self.qkv, qkv.flatten(1))
        rig.put(self.angles, torch.cat([turns.cos(), turns.sin()], dim=1))
        queries, keys, values = torch.split(qkv, [heads.query, heads.kv, heads.kv], dim=1)
        op = RopeKvWrite(self.qkv, self.angles, LAYER)
        if norms:
            queries, query_norm = self._normalised(queries, "query norm")
            keys, key_norm = self._normalised(keys, "key norm")
            op = replace(op, query_norm=query_norm, key_norm=key_norm, epsilon=EPSILON)
        expected = [self.stored(run) for run in rig.batch.runs]
        rig.run(rope_kv_write(op, self.step))
        if broken_token is not None:
            return 0.0

        errors = [self._compare(self._queries(), _rotated(queries, turns))]
        written = torch.stack([_rotated(keys, turns), values]).transpose(1, 2)
        for run, first, pool in zip(rig.batch.runs, rig.batch.first_tokens, expected, strict=True):
            own = written[:, :, first : first + run.count]
            pool[LAYER, :, :, run.start : run.start + run.count] = own
            errors.append(self._compare(self.stored(run), pool))
        return max(errors)

    def check_attention(self, window: int, failing_tokens: Sequence[int] = ()) -> float:
        rig, scale = self.rig, self.heads.width**-0.5
        expected = torch.full((self.step.bucket.tokens, self.output.width), torch.nan)
        rig.put(self.output, expected)
        queries = self._queries()
        for run, first in zip(rig.batch.runs, rig.batch.first_tokens, strict=True):
            own = slice(first, first + run.count)
            keys, values = self.stored(run)[LAYER, :, :, : run.start + run.count].nan_to_num()
            expected[own] = _attended(queries[own] * scale, keys, values, window).flatten(1)
        expected[list(failing_tokens)] = torch.nan
        rig.run(attention(Attention(self.qkv, self.output, LAYER, scale, window), self.step))
        return self._compare(rig.get(self.output, unused_rows=True), expected)

    def _queries(self) -> torch.Tensor:
        rows = self.rig.get(self.qkv).float()
        return rows.reshape(len(rows), -1, self.heads.width)[:, : self.heads.query]

    def _normalised(self, heads: torch.Tensor, name: str) -> tuple[torch.Tensor, Vector]:
        width = self.heads.width
        norm, weight = Vector((Tensor(name, (width,)),)), 1 + self.random(width) / 4
        self.rig.put(norm, weight)
        return torch.nn.functional.rms_norm(heads, [width], weight, EPSILON), norm

    def _compare(self, actual: torch.Tensor, expected: torch.Tensor) -> float:
        """NaN, which marks what must stay unwritten, equals NaN."""
        both = actual.isnan() & expected.isnan()
        tolerance = TOLERANCES[self.step.dtype]
        return compare(actual.masked_fill(both, 0), expected.masked_fill(both, 0), tolerance)


def _rotated(heads: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    turned = torch.complex(*heads.chunk(2, dim=-1)) * torch.exp(1j * turns)[:, None]
    return torch.cat([turned.real, turned.imag], dim=-1)


def _attended(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, window: int
) -> torch.Tensor:
    """The queries are those of the last positions."""
    positions = torch.arange(keys.shape[1])
    age = positions[-len(queries) :, None] - positions
    hidden = (age < 0) | (age >= (window or len(positions)))
    scores = torch.einsum("tkgw,kpw->kgtp", torch.unflatten(queries, 1, (len(keys), -1)), keys)
    return torch.einsum(
        "kgtp,kpw->tkgw", scores.masked_fill(hidden, -torch.inf).softmax(-1), values
    )


def _with_far_blocks(rig: Rig, step: Step) -> Step:
    """Raises every block's number and lowers the pool's address: 8 GiB in, with none allocated."""
    size, view = block_elements(step.layers, step.heads), step.scheduler
    shift = FAR_ELEMENTS // size + 1
    words = rig.batch.words(step.bucket)
    for name, pointer in ("blocks", view.blocks.first), ("kv_block", view.kv_block):
        rig.write(pointer, torch.from_numpy(words[name]) + shift)
    return replace(step, kv_pool=step.kv_pool.plus(-shift * size))


def _batch(
    decodes: Sequence[int], chunks: Sequence[tuple[int, int]] = (), drafts: Sequence[int] = ()
) -> Batch:
    """Decodes by their contexts' and drafts' lengths, and chunks by their starts and counts."""
    drafted = zip_longest(decodes, drafts, fillvalue=0)
    runs = [Run(start=length - 1, count=1 + draft) for length, draft in drafted]
    runs += [Run(start=start, count=count) for start, count in chunks]
    # Block 0 stays NaN: it is where a masked entry of a table points.
    runs = [replace(run, blocks=[block + 1 for block in run.blocks]) for run in Batch(runs).runs]
    return Batch(runs, decodes=len(decodes))


def agrees(
    gpu: Gpu,
    heads: Heads,
    dtype: str,
    decodes: Sequence[int] = (),
    chunks: Sequence[tuple[int, int]] = (),
    drafts: Sequence[int] = (),
    windows: Sequence[int] = (0,),
    norms: bool = False,
    multiprocessors: int = 8,  # sets the number of splits, whatever the GPU
    far: bool = False,
) -> float:
    batch = _batch(decodes, chunks, drafts)
    with Rig(gpu, batch, dtype=dtype, heads=heads, layers=LAYERS) as rig:
        layer = Layer(rig, multiprocessors, far)
        return max(layer.check_rope(norms), *map(layer.check_attention, windows))


def splits_repeat(gpu: Gpu) -> float:
    """More splits than are merged at once. The second launch finds the first one's scratch."""
    with Rig(gpu, _batch([9, 4101, 400]), dtype="fp16", heads=SMALL, layers=LAYERS) as rig:
        layer = Layer(rig, multiprocessors=32, far=False)
        error = max(layer.check_rope(norms=False), layer.check_attention(window=0))
        first = rig.get(layer.output)
        layer.check_attention(window=0)
        if not torch.equal(first, rig.get(layer.output)):
            raise Mismatch("two equal launches gave different results")
        return error


def infinity_stays_put(gpu: Gpu) -> float:
    """An infinite value fails the queries that see it, and not even their neighbours in a tile."""
    with Rig(
        gpu, _batch([300, 5], [(3, 30), (0, 9)]), dtype="fp16", heads=SMALL, layers=LAYERS
    ) as rig:
        layer = Layer(rig, multiprocessors=8, far=False)
        layer.check_rope(norms=False, broken_token=12)
        error = layer.check_attention(window=7, failing_tokens=range(12, 19))
        layer.check_rope(norms=False, broken_token=0)
        return max(error, layer.check_attention(window=0, failing_tokens=[0]))


_small = partial(agrees, heads=SMALL, dtype="fp16")
_mixed = partial(agrees, decodes=[1, 330, 17], chunks=[(75, 37), (0, 5)])

CASES: dict[str, Callable[[Gpu], float]] = {
    "8b_bf16": partial(_mixed, heads=LLAMA_8B, dtype="bf16", multiprocessors=16),
    "8b_fp16_with_norms": partial(
        _mixed, heads=LLAMA_8B, dtype="fp16", norms=True, windows=[40], multiprocessors=16
    ),
    "group_7_width_80": partial(_mixed, heads=Heads(7, 1, 80), dtype="fp16", norms=True),
    "group_1_width_256": partial(_mixed, heads=Heads(2, 2, 256), dtype="bf16"),
    "group_20_width_18": partial(_mixed, heads=Heads(40, 2, 18), dtype="bf16"),
    "ragged_decodes": partial(_small, decodes=[1, 2, 15, 16, 17, 63, 64, 65, 256, 257, 700]),
    "more_decodes_than_blocks": partial(_small, decodes=range(1, 80, 2), multiprocessors=1),
    "more_chunks_than_blocks": partial(_small, chunks=[(9 * n, 1 + n % 3) for n in range(20)]),
    "drafts": partial(
        _small,
        decodes=[690, 5, 20],
        drafts=[3, 0, 4],
        chunks=[(3, 5)],
        windows=[0, 3],
        multiprocessors=32,
    ),
    "long_chunks": partial(_small, chunks=[(0, 150), (190, 70)]),
    "windows": partial(
        _small, decodes=[5, 64, 700], chunks=[(0, 70), (131, 50)], windows=[1, 5, 64, 75, 333]
    ),
    "blocks_past_8_gib": partial(_mixed, heads=SMALL, dtype="fp16", far=True),
    "splits_repeat": splits_repeat,
    "infinity_stays_put": infinity_stays_put,
}
