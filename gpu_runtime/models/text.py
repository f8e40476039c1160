"""Collects what a frontend needs from the model's files, with the priorities of `transformers`."""

from pathlib import Path
from typing import Any, NamedTuple

from ...errors import HostlessError
from ...nic.engine_info import TextAssets
from . import byte_tokenizer
from .files import TOOL_TEMPLATE, ModelFiles, read_utf8
from .missing import missing_tokenizer
from .settings import Settings
from .vocabulary import Vocabulary, read_vocabulary, with_configured_tokens


class _Templates(NamedTuple):
    default: str | None
    tool_use: str | None = None


def read_text(
    files: ModelFiles, config: Settings, embedding_rows: int, *, dummy: bool
) -> tuple[TextAssets, int]:
    """Returns the assets, and the count of ids that have both a token and an embedding row."""
    path = files.find("tokenizer.json")
    if path is None and not dummy:
        raise missing_tokenizer(files)
    generation = Settings.read(files, "generation_config.json")
    if path is None:
        vocabulary = read_vocabulary(Path("tokenizer.json"), byte_tokenizer.byte_tokenizer_json())
        templates = _Templates(byte_tokenizer.CHAT_TEMPLATE)
        special_tokens = {"eos_token": byte_tokenizer.END_TOKEN}
        end_ids = set()  # the config's ids belong to another tokenizer
    else:
        settings = Settings.read(files, "tokenizer_config.json")
        vocabulary = with_configured_tokens(read_vocabulary(path, read_utf8(path)), settings)
        templates = _chat_templates(files, settings)
        special_tokens = _special_tokens(files, settings)
        end_ids = _end_ids(generation) | _end_ids(config)

    vocab_size = _vocab_size(files, vocabulary, embedding_rows)
    if (end_id := vocabulary.id_of(special_tokens.get("eos_token", ""))) is not None:
        end_ids.add(end_id)
    assets = TextAssets(
        tokenizer_json=vocabulary.tokenizer_json,
        chat_template=templates.default,
        tool_template=templates.tool_use,
        special_tokens=special_tokens,
        end_ids=tuple(sorted(end for end in end_ids if 0 <= end < vocab_size)),
        sampling_defaults=_sampling_defaults(generation),
    )
    return assets, vocab_size


def _vocab_size(files: ModelFiles, vocabulary: Vocabulary, rows: int) -> int:
    """A padding token added without a row is common and harmless. Words without rows are not."""
    if (needed := vocabulary.word_id_count()) > rows:
        raise HostlessError(
            f"the tokenizer of {files} has {needed} ids but the model has {rows} embedding rows; "
            "use the tokenizer.json that belongs to this model"
        )
    return min(rows, vocabulary.id_count())


def _chat_templates(files: ModelFiles, tokenizer_config: Settings) -> _Templates:
    if default := files.find("chat_template.jinja"):
        tool_use = files.find(TOOL_TEMPLATE)
        return _Templates(_read_template(default), _read_template(tool_use) if tool_use else None)
    templates = _templates_in(tokenizer_config)
    if templates.default:
        return templates
    last = _templates_in(Settings.read(files, "chat_template.json"))
    return last if last.default else templates


def _read_template(path: Path) -> str:
    return read_utf8(path).decode().replace("\r\n", "\n")


def _templates_in(settings: Settings) -> _Templates:
    value = settings.get("chat_template")
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        value = {str(entry.get("name")): entry.get("template") for entry in value}
    if not isinstance(value, dict):
        return _Templates(settings.text("chat_template", "") or None)
    default = Settings(settings.path, value, "chat_template.").text("default", "")
    tool_use = value.get("tool_use")
    return _Templates(default or None, tool_use if isinstance(tool_use, str) else None)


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
