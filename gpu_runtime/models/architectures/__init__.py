"""The supported architectures: one file each, and one line in the table below."""

from collections.abc import Callable
from typing import NamedTuple

from ....errors import HostlessError
from ..config import DecoderConfig
from ..files import quoted, shown
from ..settings import Settings
from . import granite, granitemoe, llama, mistral, mixtral, qwen2, qwen3, qwen3_moe


class Architecture(NamedTuple):
    class_name: str  # as in the config's "architectures"
    read: Callable[[Settings], DecoderConfig]


ARCHITECTURES = {  # by the config's "model_type"
    "llama": Architecture("LlamaForCausalLM", llama.read),
    "mistral": Architecture("MistralForCausalLM", mistral.read),
    "qwen2": Architecture("Qwen2ForCausalLM", qwen2.read),
    "qwen3": Architecture("Qwen3ForCausalLM", qwen3.read),
    "granite": Architecture("GraniteForCausalLM", granite.read),
    "mixtral": Architecture("MixtralForCausalLM", mixtral.read),
    "qwen3_moe": Architecture("Qwen3MoeForCausalLM", qwen3_moe.read),
    "granitemoe": Architecture("GraniteMoeForCausalLM", granitemoe.read),
}


def read_config(config: Settings) -> DecoderConfig:
    architecture = _choose(config)
    for key in ("quantization_config", "quantization", "compression_config"):
        if config.get(key):
            method = config.section(key).get("quant_method", key)
            raise HostlessError(
                f"{shown(config.path)}: quantised checkpoints ({quoted(method)}) are not "
                "supported; use the model's bf16, f16 or f32 version"
            )
    return architecture.read(config)


def _choose(config: Settings) -> Architecture:
    """The model type decides, as in `transformers`. The class rules out classifiers and such."""
    supported = "one of " + ", ".join(known.class_name for known in ARCHITECTURES.values())
    by_class = {known.class_name.lower(): known for known in ARCHITECTURES.values()}
    classes = config.get("architectures") or []
    names = classes if isinstance(classes, list) else [classes]
    matches = [by_class[key] for name in names if (key := str(name).lower()) in by_class]
    if names and not matches:
        raise config.unsupported("architectures", supported)
    if matches and "model_type" not in config:
        return matches[0]
    if "model_type" not in config:
        raise config.invalid("model_type", "one of " + ", ".join(ARCHITECTURES))
    if config.text("model_type") not in ARCHITECTURES:
        raise config.unsupported("model_type", "one of the types " + ", ".join(ARCHITECTURES))
    return ARCHITECTURES[config.text("model_type")]
