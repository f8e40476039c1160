"""What a benchmark needs to know of the model."""

import os
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from ..errors import HostlessError
from .prompts import WORDS
from .reply import one_line

WEIGHT_FILES = "model*.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    word_ids: dict[str, int]  # the common words that are one token after a space
    tensor_bytes: int
    folder: Path
    vocab_size: int


def read_checkpoint(model: str, *, weights: bool = True) -> Checkpoint:
    """Downloads the model if need be, so that no server's start includes a download."""
    folder = Path(os.path.expanduser(model))
    wanted = ["*.json", "*.jinja", *([WEIGHT_FILES] if weights else [])]
    try:
        if not folder.is_dir():
            folder = Path(snapshot_download(model, allow_patterns=wanted))
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise HostlessError(
            f"cannot read the model {model!r} ({one_line(str(error))}); "
            "give --model a Hub id or a folder with a tokenizer.json"
        ) from None
    encoded = {word: tokenizer.encode(f" {word}", add_special_tokens=False).ids for word in WORDS}
    word_ids = {word: ids[0] for word, ids in encoded.items() if len(ids) == 1}
    if not word_ids:
        raise HostlessError(f"{model!r} has no whole English words as tokens; use another model")
    tensor_bytes = sum(map(_tensor_bytes, folder.glob(WEIGHT_FILES)))
    return Checkpoint(word_ids, tensor_bytes, folder, tokenizer.get_vocab_size())


def _tensor_bytes(path: Path) -> int:
    with path.open("rb") as file:
        header_bytes = 8 + int.from_bytes(file.read(8), "little")
    return path.stat().st_size - header_bytes
