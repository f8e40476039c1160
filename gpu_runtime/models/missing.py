"""Says what a model has in place of a file that it needs."""

from fnmatch import fnmatchcase

from ...errors import HostlessError
from .files import ModelFiles

_SAVE_AGAIN = "load it with transformers and call save_pretrained"
GGUF = "is in GGUF format, which is not supported; use the model's safetensors version"
_ADAPTER = "is an adapter and not a whole model; merge it into its base model and serve that"
_NATIVE = "is in its publisher's own format; use the model's transformers version"


def missing_config(files: ModelFiles) -> HostlessError:
    return _explain(
        files,
        {
            "*.gguf": GGUF,
            "adapter_config.json": _ADAPTER,
            "params.json": _NATIVE,
            "snapshots": "is an entry of the Hub's cache; give the model's id, OWNER/NAME, instead",
        },
        "has no config.json; give the folder or the Hub id of a model in transformers format",
    )


def missing_weights(files: ModelFiles) -> HostlessError:
    return _explain(
        files,
        {
            "model-*-of-*.safetensors": (
                "has shards but no model.safetensors.index.json; finish its download"
            ),
            "pytorch_model*.bin": (
                f"has PyTorch .bin weights and no safetensors; {_SAVE_AGAIN} to convert it"
            ),
            "*.gguf": GGUF,
            "adapter_model.*": _ADAPTER,
            "consolidated*": _NATIVE,
            "*.safetensors": "has no model.safetensors; give its weights file that name",
        },
        "has no safetensors weights; download them, or use --load-format dummy for random ones",
    )


def missing_tokenizer(files: ModelFiles) -> HostlessError:
    older = f"has a tokenizer but no tokenizer.json; {_SAVE_AGAIN} to get one"
    return _explain(
        files,
        {"tokenizer.model": older, "vocab.json": older},
        "has no tokenizer.json; copy the tokenizer's files from its base model",
    )


def _explain(files: ModelFiles, by_pattern: dict[str, str], otherwise: str) -> HostlessError:
    names = files.names()
    for pattern, explanation in by_pattern.items():
        if any(fnmatchcase(name, pattern) for name in names):
            return HostlessError(f"{files} {explanation}")
    return HostlessError(f"{files} {otherwise}")
