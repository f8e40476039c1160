"""A decoder's config with one spelling for everything. Nothing after this reads config.json."""

from dataclasses import dataclass

from ...kernels.operations import Heads
from .mixture import Mixture
from .rope import Rope, read_rope
from .settings import Settings

MAX_HEAD_DIM = 256
MAX_LAYERS = 1024
EMBEDDING = "model.embed_tokens.weight"
LM_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Multipliers:
    attention: float  # of the scores
    embedding: float = 1.0
    residual: float = 1.0  # of what attention and the MLP add to it
    logits: float = 1.0


@dataclass(frozen=True)
class DecoderConfig:
    embedding_rows: int
    hidden: int
    intermediate: int
    heads: Heads
    windows: tuple[int, ...]  # one for each layer; 0 means full attention
    rope: Rope
    norm_epsilon: float
    tied: bool  # the embedding is also the head
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    # A new field is None where it changes nothing, and so stays out of older models' digests.
    mixture: Mixture | None = None
    multipliers: Multipliers | None = None

    @property
    def layers(self) -> int:
        return len(self.windows)


def read_decoder(
    config: Settings,
    *,
    default_positions: int,
    default_kv_heads: int | None = None,
    default_head_dim: int | None = None,
    window: int = 0,
    first_window_layer: int = 0,
) -> DecoderConfig:
    """Reads what all architectures share. The defaults are for keys that the file leaves out."""
    if config.text("hidden_act", "silu") not in ("silu", "swish"):
        raise config.unsupported("hidden_act", "the silu activation")
    heads = _read_heads(config, default_kv_heads, default_head_dim)
    return DecoderConfig(
        embedding_rows=config.integer("vocab_size"),
        hidden=config.integer("hidden_size"),
        intermediate=config.integer("intermediate_size"),
        heads=heads,
        windows=_read_windows(config, window, first_window_layer),
        rope=read_rope(config, heads.width, default_positions),
        norm_epsilon=config.positive("rms_norm_eps", 1e-6),
        tied=config.flag("tie_word_embeddings"),
    )


def read_window(config: Settings) -> int:
    """Here null is not absent: it turns off the window that a missing key implies."""
    return config.integer(
        "sliding_window", 0 if "sliding_window" in config.values else 4096, least=0
    )


def _read_heads(config: Settings, default_kv: int | None, default_width: int | None) -> Heads:
    query = config.integer("num_attention_heads")
    if default_kv is None or "num_key_value_heads" in config.values:
        default_kv = query
    kv = config.integer("num_key_value_heads", default_kv)
    if query % kv:
        raise config.invalid("num_key_value_heads", f"a divisor of num_attention_heads ({query})")
    width = config.integer("head_dim", default_width or config.integer("hidden_size") // query)
    if width % 2 or width > MAX_HEAD_DIM:
        derived = Settings(config.path, {"head_dim": width})
        raise derived.unsupported("head_dim", f"an even head_dim of at most {MAX_HEAD_DIM}")
    return Heads(query, kv, width)


def _read_windows(config: Settings, window: int, first_window_layer: int) -> tuple[int, ...]:
    layers = config.integer("num_hidden_layers", most=MAX_LAYERS)
    kinds = config.get("layer_types")
    if kinds is None:
        return tuple(window if layer >= first_window_layer else 0 for layer in range(layers))
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise config.invalid("layer_types", f"a list with an entry for each of {layers} layers")
    if any(kind not in ("full_attention", "sliding_attention") for kind in kinds):
        raise config.unsupported("layer_types", "only full_attention and sliding_attention")
    return tuple(window if kind == "sliding_attention" else 0 for kind in kinds)
