"""Turns a model's name into all that an engine needs of it."""

from dataclasses import dataclass, replace

from ...errors import HostlessError
from ...kernels.operations import StepProgram
from ...nic.engine_info import TextAssets
from ..options import LOAD_FORMATS
from .architectures import read_config
from .checkpoint import Checkpoint
from .config import DecoderConfig
from .decoder import build_program, program_tensors
from .digests import compact, config_digest, digest, named_settings
from .dummy import DummyWeights, config_dtype
from .files import ModelFiles, quoted
from .locate import locate
from .missing import missing_config
from .quantization import FORMATS, with_int8_matrices
from .settings import Settings
from .text import read_text
from .weights import Weights


@dataclass(frozen=True)
class Model:
    program: StepProgram
    weights: Weights
    text: TextAssets
    vocab_size: int  # ids that may be sent or sampled; the logits buffer can be wider
    max_positions: int
    quantisation: str  # as the fingerprint names it
    config_digest: str
    tokenizer_digest: str  # of `text`, but for its tool template
    named_settings: dict[str, dict[str, str]]  # as in `Fingerprint.settings`


def load_model(
    name: str, *, load_format: str = "auto", seed: int = 0, quantization: str = "none"
) -> Model:
    """Finds or downloads the model and checks it. The weights stay on disk until they are read."""
    if load_format not in LOAD_FORMATS:
        raise HostlessError(
            f"there is no load format {quoted(load_format)}; use one of {', '.join(LOAD_FORMATS)}"
        )
    if quantization not in FORMATS:
        raise HostlessError(
            f"there is no quantization {quoted(quantization)}; use one of {', '.join(FORMATS)}"
        )
    files = locate(name)
    if files.find("config.json") is None:
        raise missing_config(files)
    # Small files first, so that a model is refused before its weights are downloaded.
    settings = Settings.read(files, "config.json")
    config = read_config(settings)
    dummy = load_format == "dummy"
    text, vocab_size = read_text(files, settings, config.embedding_rows, dummy=dummy)
    weights: Weights
    if dummy:
        weights = DummyWeights(config_dtype(settings), seed)
    else:
        config, weights = _open_checkpoint(files, config)
    program, compact_text = build_program(config), compact(text)
    dtypes = {weights.dtype(tensor) for tensor in program_tensors(program)}
    return Model(
        program=with_int8_matrices(program) if quantization == "int8" else program,
        weights=weights,
        text=text,
        vocab_size=vocab_size,
        max_positions=config.rope.max_positions,
        quantisation=FORMATS[quantization],
        config_digest=config_digest(config),
        tokenizer_digest=digest(compact_text),
        named_settings=named_settings(settings, config, dtypes, compact_text)
        | {"quantisation": {"quantization": quantization}},
    )


def _open_checkpoint(files: ModelFiles, config: DecoderConfig) -> tuple[DecoderConfig, Checkpoint]:
    checkpoint = Checkpoint(files)
    if config.tied and not checkpoint.tie_head():
        config = replace(config, tied=False)
    checkpoint.verify(program_tensors(build_program(config)))
    return config, checkpoint
