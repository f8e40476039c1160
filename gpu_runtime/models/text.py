"""Collects what a frontend needs from the model's files, with the priorities of `transformers`."""

from pathlib import Path
from typing import Any

import msgspec

from ...errors import HostlessError
from ...nic.engine_info import TextAssets
from . import byte_tokenizer
from .files import ModelFiles, damaged, read_utf8
from .missing import missing_tokenizer
from .settings import Settings


class _AddedToken(msgspec.Struct):
    id: int
    content: str


class _TokenizerModel(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]  # a Unigram model has the list


class _Tokenizer(msgspec.Struct):
    """The ids of tokenizer.json. Its merges, which are most of it, are skipped unparsed."""

    model: _TokenizerModel
    added_tokens: list[_AddedToken] = []


def read_text(
    files: ModelFiles, config: Settings, embedding_rows: int, *, dummy: bool
) -> tuple[TextAssets, int]:
    """Returns the assets, and the count of ids that have both a token and an embedding row."""
    path = files.find("tokenizer.json")
    if path is None and not dummy:
        raise missing_tokenizer(files)
    generation = Settings.read(files, "generation_config.json")
    if path is None:
        tokenizer_json = byte_tokenizer.byte_tokenizer_json()
        template: str | None = byte_tokenizer.CHAT_TEMPLATE
        special_tokens = {"eos_token": byte_tokenizer.END_TOKEN}
        end_ids = set()  # the config's ids belong to another tokenizer
    else:
        tokenizer_json = read_utf8(path)
        tokenizer_config = Settings.read(files, "tokenizer_config.json")
        template = _chat_template(files, tokenizer_config)
        special_tokens = _special_tokens(files, tokenizer_config)
        end_ids = _end_ids(generation) | _end_ids(config)

    ordinary, added = _token_ids(path or Path("tokenizer.json"), tokenizer_json)
    _check_fit(files, ordinary, added, embedding_rows)
    ids = ordinary | added
    vocab_size = min(embedding_rows, max(ids.values()) + 1)
    if (end_token := special_tokens.get("eos_token")) in ids:
        end_ids.add(ids[end_token])
    assets = TextAssets(
        tokenizer_json=tokenizer_json,
        chat_template=template,
        special_tokens=special_tokens,
        end_ids=tuple(sorted(end for end in end_ids if 0 <= end < vocab_size)),
        sampling_defaults=_sampling_defaults(generation),
    )
    return assets, vocab_size


def _token_ids(path: Path, tokenizer_json: bytes) -> tuple[dict[str, int], dict[str, int]]:
    try:
        tokenizer = msgspec.json.decode(tokenizer_json, type=_Tokenizer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(path, f"is not a valid tokenizer ({error})") from None
    vocab = tokenizer.model.vocab
    if not vocab:
        raise damaged(path, "has no tokens")
    if isinstance(vocab, list):
        vocab = {token: number for number, (token, _) in enumerate(vocab)}
    return vocab, {token.content: token.id for token in tokenizer.added_tokens}


def _check_fit(
    files: ModelFiles, ordinary: dict[str, int], added: dict[str, int], rows: int
) -> None:
    """A padding token added without a row is common and harmless. Words without rows are not."""
    needed = max((n for token, n in ordinary.items() if token not in added), default=0) + 1
    if needed > rows:
        raise HostlessError(
            f"the tokenizer of {files} has {needed} ids but the model has {rows} embedding rows; "
            "use the tokenizer.json that belongs to this model"
        )


def _chat_template(files: ModelFiles, tokenizer_config: Settings) -> str | None:
    if path := files.find("chat_template.jinja"):
        return read_utf8(path).decode().replace("\r\n", "\n")
    return _template_in(tokenizer_config) or _template_in(
        Settings.read(files, "chat_template.json")
    )


def _template_in(settings: Settings) -> str | None:
    """Of several named templates, the default."""
    value = settings.get("chat_template")
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        value = {str(entry.get("name")): entry.get("template") for entry in value}
    if isinstance(value, dict):
        return Settings(settings.path, value, "chat_template.").text("default", "") or None
    return settings.text("chat_template", "") or None


def _special_tokens(files: ModelFiles, tokenizer_config: Settings) -> dict[str, str]:
    sources = [tokenizer_config, _named_extras(tokenizer_config)]
    if "added_tokens_decoder" not in tokenizer_config:  # which superseded this file
        sources.append(Settings.read(files, "special_tokens_map.json"))
    tokens = {}
    for source in sources:
        for key, value in source.values.items():
            if key.endswith("_token") and isinstance(value, str):
                tokens[key] = source.text(key)
            elif key.endswith("_token") and isinstance(value, dict):
                tokens[key] = source.section(key).text("content")
    return dict(sorted(tokens.items()))


def _named_extras(tokenizer_config: Settings) -> Settings:
    extras = tokenizer_config.get("extra_special_tokens")
    return Settings(tokenizer_config.path, extras if isinstance(extras, dict) else {})


def _end_ids(settings: Settings) -> set[int]:
    value = settings.get("eos_token_id", [])
    ids = value if isinstance(value, list) else [value]
    if not all(type(end) is int for end in ids):
        raise settings.invalid("eos_token_id", "a token id or a list of them")
    return set(ids)


def _sampling_defaults(generation: Settings) -> dict[str, Any]:
    """Taken whatever `do_sample` says, as vLLM takes them."""
    values = {
        "temperature": generation.number("temperature", 1),
        "top_p": generation.number("top_p", 1, most=1),
        "top_k": generation.integer("top_k", 0, least=-1),
        "min_p": generation.number("min_p", 0, most=1),
        "repetition_penalty": generation.positive("repetition_penalty", 1),
    }
    return {key: value for key, value in values.items() if key in generation}
