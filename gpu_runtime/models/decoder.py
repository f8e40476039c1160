"""Builds the step program of a pre-norm decoder with rotary attention and gated MLPs or experts."""

from collections.abc import Iterator
from dataclasses import fields

from ...kernels.operations import (
    Attention,
    Buffer,
    Constants,
    Embed,
    GatherLogitRows,
    Matmul,
    Matrix,
    MixExperts,
    Operation,
    RmsNorm,
    RopeAngles,
    RopeKvWrite,
    Rows,
    Sample,
    StepProgram,
    Tensor,
    Vector,
)
from .config import EMBEDDING, LM_HEAD, DecoderConfig, Multipliers
from .expert_names import expert_name, router_name
from .mixture import Mixture


def build_program(config: DecoderConfig) -> StepProgram:
    return StepProgram(tuple(_Decoder(config).operations()), config.layers, config.heads)


def program_tensors(program: StepProgram) -> list[Tensor]:
    """Each tensor that the program reads, once, in the order of first use."""
    operands = (getattr(op, field.name) for op in program.operations for field in fields(op))
    weights = (operand for operand in operands if isinstance(operand, Matrix | Vector))
    return list(dict.fromkeys(tensor for weight in weights for tensor in weight.parts))


class _Decoder:
    """The residual stream is kept divided by the residual multiplier, so that no branch is scaled.

    Only norms read it, and they give the same if their epsilon is divided by the square.
    """

    def __init__(self, config: DecoderConfig) -> None:
        self.config = config
        heads = config.heads
        self.multipliers = config.multipliers or Multipliers(attention=heads.width**-0.5)
        self.residual = Buffer("residual", config.hidden)
        self.angles = Buffer("angles", heads.width)
        self.qkv = Buffer("qkv", (heads.query + 2 * heads.kv) * heads.width)
        self.attended = Buffer("attended", heads.query * heads.width)

    def operations(self) -> Iterator[Operation]:
        config = self.config
        scale = self.multipliers.embedding / self.multipliers.residual
        yield Embed(self._table(EMBEDDING), self.residual, scale)
        yield RopeAngles(Constants(config.rope.frequencies), config.rope.scale, self.angles)
        last = config.layers - 1
        for layer in range(last):
            yield from self._attention(layer)
            yield from self._output_and_mlp(layer, self.attended, self.residual)
        yield from self._attention(last)

        # The last keys and values are written: from here on only rows that yield logits matter.
        residual = _buffer("residual", self.residual.width, Rows.LOGITS)
        attended = _buffer("attended", self.attended.width, Rows.LOGITS)
        yield GatherLogitRows(self.residual, residual)
        yield GatherLogitRows(self.attended, attended)
        yield from self._output_and_mlp(last, attended, residual)
        yield (norm := self._norm("model.norm", residual, self.multipliers.logits))
        logits = Buffer("logits", config.embedding_rows, Rows.LOGITS)
        yield Matmul(norm.output, self._table(EMBEDDING if config.tied else LM_HEAD), logits)
        yield Sample(logits)

    def _attention(self, layer: int) -> Iterator[Operation]:
        config, heads = self.config, self.config.heads
        prefix = f"model.layers.{layer}.self_attn"
        yield (norm := self._norm(f"model.layers.{layer}.input_layernorm", self.residual))
        parts = {
            f"{prefix}.q_proj": heads.query * heads.width,
            f"{prefix}.k_proj": heads.kv * heads.width,
            f"{prefix}.v_proj": heads.kv * heads.width,
        }
        yield _linear(norm.output, parts, self.qkv, config.qkv_bias)
        if config.qk_norm:
            query, key = (_norm_weight(f"{prefix}.{head}_norm", heads.width) for head in "qk")
            yield RopeKvWrite(self.qkv, self.angles, layer, query, key, config.norm_epsilon)
        else:
            yield RopeKvWrite(self.qkv, self.angles, layer)
        scale = self.multipliers.attention
        yield Attention(self.qkv, self.attended, layer, scale, config.windows[layer])

    def _output_and_mlp(
        self, layer: int, attended: Buffer, residual: Buffer
    ) -> Iterator[Operation]:
        config = self.config
        prefix = f"model.layers.{layer}"
        output = {f"{prefix}.self_attn.o_proj": config.hidden}
        yield _linear(attended, output, residual, config.output_bias, accumulate=True)
        yield (norm := self._norm(f"{prefix}.post_attention_layernorm", residual))
        if config.mixture and layer in config.mixture.layers:
            yield from _experts(config.mixture, prefix, norm.output, residual)
            return
        activated = _buffer("activated", config.intermediate, residual.rows)
        gate_up = {f"{prefix}.mlp.{part}_proj": config.intermediate for part in ("gate", "up")}
        yield _linear(norm.output, gate_up, activated, config.mlp_bias, gated=True)
        down = {f"{prefix}.mlp.down_proj": config.hidden}
        yield _linear(activated, down, residual, config.mlp_bias, accumulate=True)

    def _norm(self, module: str, source: Buffer, scale: float = 1.0) -> RmsNorm:
        normed = _buffer("normed", source.width, source.rows)
        epsilon = self.config.norm_epsilon / self.multipliers.residual**2
        return RmsNorm(source, _norm_weight(module, source.width, scale), normed, epsilon)

    def _table(self, name: str) -> Matrix:
        return Matrix((Tensor(name, (self.config.embedding_rows, self.config.hidden)),))


def _buffer(name: str, width: int, rows: Rows) -> Buffer:
    return Buffer(name if rows is Rows.TOKENS else f"gathered_{name}", width, rows)


def _norm_weight(module: str, width: int, scale: float = 1.0) -> Vector:
    return Vector((Tensor(f"{module}.weight", (width,)),), scale)


def _experts(mixture: Mixture, layer: str, source: Buffer, residual: Buffer) -> Iterator[Operation]:
    def matrix(parts: tuple[str, ...], shape: tuple[int, int]) -> Matrix:
        names = (expert_name(layer, n, part) for n in range(mixture.experts) for part in parts)
        return Matrix(tuple(Tensor(name, shape) for name in names), len(parts) > 1, mixture.experts)

    router = Matrix((Tensor(router_name(layer), (mixture.experts, source.width)),), exact=True)
    scores = _buffer("expert_scores", mixture.experts, source.rows)
    yield Matmul(source, router, scores)
    gate_up = matrix(("gate", "up"), (mixture.intermediate, source.width))
    down = matrix(("down",), (source.width, mixture.intermediate))
    yield MixExperts(source, scores, gate_up, down, residual, mixture.chosen, mixture.renormalise)


def _linear(
    source: Buffer,
    modules: dict[str, int],
    output: Buffer,
    biased: bool,
    *,
    gated: bool = False,
    accumulate: bool = False,
) -> Matmul:
    """One matmul for several of the checkpoint's modules, each given with its output width."""
    weights = tuple(Tensor(f"{name}.weight", (n, source.width)) for name, n in modules.items())
    biases = tuple(Tensor(f"{name}.bias", (n,)) for name, n in modules.items())
    bias = Vector(biases) if biased else None
    return Matmul(source, Matrix(weights, gated), output, bias, accumulate)
