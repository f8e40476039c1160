"""A numpy interpreter of the operations, and ways to make and spoil a model's folder."""

import json

import numpy as np
import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.models.load import load_model
from hostless.gpu_runtime.models.weights import to_float32
from hostless.kernels import operations as ops
from hostless.testbed.tiny_models import write_tiny_model


class Interpreter:
    """Runs one whole prompt through a step program."""

    def __init__(self, model, ids, logit_rows, kv_dtype):
        self.model, self.ids, self.logit_rows, self.kv_dtype = model, ids, logit_rows, kv_dtype
        self.heads = model.program.heads
        self.buffers, self.kv = {}, {}

    def logprobs(self):
        *operations, sample = self.model.program.operations
        for op in operations:
            target = op.qkv if isinstance(op, ops.RopeKvWrite) else op.output
            rows = self.ids if target.rows is ops.Rows.TOKENS else self.logit_rows
            self.buffers[target] = self.compute(op)
            assert self.buffers[target].shape == (len(rows), target.width)
        return log_softmax(self.buffers[sample.logits])

    def compute(self, op):
        match op:
            case ops.Embed():
                return self.values(op.table)[self.ids] * op.scale
            case ops.RmsNorm():
                return self.norm(self.buffers[op.input], op.weight, op.epsilon)
            case ops.Matmul():
                return self.matmul(op)
            case ops.MixExperts():
                return self.mix_experts(op)
            case ops.RopeAngles():
                positions = np.arange(len(self.ids), dtype=np.float32)
                angles = np.outer(positions, np.float32(op.frequencies.values))
                return np.hstack([np.cos(angles), np.sin(angles)]) * op.scale
            case ops.RopeKvWrite():
                return self.rope_kv_write(op)
            case ops.Attention():
                return self.attention(op)
            case ops.GatherLogitRows():
                return self.buffers[op.input][self.logit_rows]

    def values(self, weight):
        weights = self.model.weights
        return np.concatenate(
            [to_float32(c, weights.dtype(t)) for t in weight.parts for _, c in weights.chunks(t)]
        )

    def norm(self, x, weight, epsilon):
        scales = self.values(weight) * weight.scale
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scales

    def matmul(self, op):
        y = self.buffers[op.input] @ self.values(op.weight).T
        if op.bias:
            y += self.values(op.bias)
        if op.weight.gated:
            y = gated(y)
        return self.buffers[op.output] + y if op.accumulate else y

    def mix_experts(self, op):
        scores = self.buffers[op.scores]
        ranks = np.argsort(-scores, kind="stable").argsort()
        shares = np.exp(log_softmax(scores)) * (ranks < op.chosen)
        if op.renormalise:
            shares /= shares.sum(-1, keepdims=True)
        gate_up, down = (np.split(self.values(m), m.experts) for m in (op.gate_up, op.down))
        x = self.buffers[op.input]
        return self.buffers[op.output] + sum(
            shares[:, [n]] * (gated(x @ gate_up[n].T) @ down[n].T) for n in range(op.down.experts)
        )

    def split_heads(self, qkv):
        heads = self.buffers[qkv].reshape(len(self.ids), -1, self.heads.width)
        return np.split(heads, [self.heads.query, self.heads.query + self.heads.kv], axis=1)

    def rope_kv_write(self, op):
        cos, sin = np.split(self.buffers[op.angles][:, None], 2, axis=-1)

        def rotate(x, weight):
            a, b = np.split(self.norm(x, weight, op.epsilon) if weight else x, 2, axis=-1)
            return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

        q, k, v = self.split_heads(op.qkv)
        self.kv[op.layer] = [x.astype(self.kv_dtype) for x in (rotate(k, op.key_norm), v)]
        return np.hstack([rotate(q, op.query_norm), k, v]).reshape(len(self.ids), -1)

    def attention(self, op):
        q = self.split_heads(op.qkv)[0].swapaxes(0, 1)
        group = self.heads.query // self.heads.kv
        k, v = (np.float32(x).repeat(group, 1).swapaxes(0, 1) for x in self.kv[op.layer])
        age = np.subtract.outer(*[np.arange(len(self.ids))] * 2)
        visible = (age >= 0) & (age < (op.window or len(self.ids)))
        scores = np.where(visible, q @ k.swapaxes(1, 2) * op.scale, -np.inf)
        return (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(len(self.ids), -1)


def gated(y):
    gate, up = np.split(y, 2, axis=1)
    return gate / (1 + np.exp(-gate)) * up


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@pytest.fixture
def interpret():
    def run(model, ids, logit_rows=None, kv_dtype=np.float32):
        return Interpreter(model, ids, logit_rows or list(range(len(ids))), kv_dtype).logprobs()

    return run


@pytest.fixture
def ids():
    return np.random.default_rng(0).integers(0, 300, 96).tolist()


@pytest.fixture
def folder(tmp_path):
    return write_tiny_model(tmp_path / "model")


@pytest.fixture
def edit():
    """Sets keys in a JSON file, which need not exist; `...` removes a key."""

    def run(path, **changes):
        document = (json.loads(path.read_text()) if path.exists() else {}) | changes
        path.write_text(json.dumps({k: v for k, v in document.items() if v is not ...}))

    return run


@pytest.fixture
def refusal():
    """The message with which a model is refused, checked to be one line with a remedy."""

    def run(name, **options):
        with pytest.raises(HostlessError) as caught:
            load_model(str(name), **options)
        message = str(caught.value)
        assert message.isprintable()
        assert "; " in message
        return message

    return run
