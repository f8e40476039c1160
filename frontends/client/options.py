"""The keywords of `LLM()`: the flags of `hostless serve` that mean something without HTTP."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypedDict

from ...errors import HostlessError
from ..settings import ServerSettings
from .keywords import check_keywords

DEFAULT_DEVICE_TIMEOUT = 30.0
LONGEST_DEVICE_TIMEOUT = 10**6


class EngineKeywords(TypedDict, total=False):
    """None is the flag's default. The engine checks the values, as it does a command line's."""

    device: str | None
    gpu_memory_utilization: float | None
    loop: str | None
    threads: int | None
    max_model_len: int | str | None
    max_num_seqs: int | None
    max_num_batched_tokens: int | str | None
    kv_cache_tokens: int | str | None
    enable_prefix_caching: bool | None
    scheduling_policy: str | None
    speculate: str | None
    load_format: str | None
    quantization: str | None
    seed: int | None
    frontend_timeout: float | None
    kv_events: str | None
    kv_events_topic: str | None


_KNOWN = (*EngineKeywords.__annotations__, "chat_template", "device_timeout")
_SWITCHES = ("enable_prefix_caching",)
_ONE_DEVICE = "a model runs on one device, so leave it out"
_FROM_THE_MODEL = "that comes from the model's folder, so leave it out"
_VLLM_HINTS = {
    "tensor_parallel_size": _ONE_DEVICE,
    "pipeline_parallel_size": _ONE_DEVICE,
    "data_parallel_size": _ONE_DEVICE,
    "dtype": "the engine chooses the number format, so leave it out",
    "tokenizer": _FROM_THE_MODEL,
    "tokenizer_mode": _FROM_THE_MODEL,
    "trust_remote_code": "a model's own code is never run, so leave it out",
    "enforce_eager": "there is no eager mode, so leave it out",
    "swap_space": "a preempted request is computed again, so leave it out",
    "enable_chunked_prefill": "it is always on, so leave it out",
    "download_dir": "set HF_HUB_CACHE in the environment instead",
    "revision": "download that revision and give its folder as the model",
}


def engine_arguments(model: object, options: Mapping[str, Any]) -> list[str]:
    """The command line that gives `hostless engine` this model and these options."""
    check_keywords(options, _KNOWN, _VLLM_HINTS, "LLM()")
    name = os.fspath(model) if isinstance(model, os.PathLike) else model
    if not isinstance(name, str) or not name.strip():
        raise HostlessError("`model` must be a Hugging Face Hub id or the path of a folder.")
    words = [_flag(keyword, value) for keyword, value in options.items() if value is not None]
    if any("\0" in word for word in [*words, name]):
        raise HostlessError("The model or an option holds a NUL character; remove it.")
    return [*words, "--", name]


def frontend_settings(chat_template: object) -> ServerSettings:
    if chat_template is None:
        return ServerSettings()
    if not isinstance(chat_template, str | os.PathLike):
        raise HostlessError("`chat_template` must be a Jinja template, or the path of one.")
    from ..template_source import read_template

    try:
        return ServerSettings(chat_template=read_template(os.fspath(chat_template)))
    except HostlessError as error:
        raise HostlessError(with_keywords_for_flags(str(error))) from None


def device_timeout(seconds: object) -> float:
    if seconds is None:
        return DEFAULT_DEVICE_TIMEOUT
    if not isinstance(seconds, int | float) or not 1 <= seconds <= LONGEST_DEVICE_TIMEOUT:
        raise HostlessError(
            f"`device_timeout` must be a number of seconds from 1 to {LONGEST_DEVICE_TIMEOUT}."
        )
    return seconds


def with_keywords_for_flags(message: str) -> str:
    """An error that was worded for the command line, as a Python program should read it."""

    def keyword(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        return f"`{name}`" if name in _KNOWN else match[0]

    return re.sub(r"(?<![\w`-])--([a-z][a-z-]*)", keyword, message)


def _flag(keyword: str, value: object) -> str:
    flag = keyword.replace("_", "-")
    if keyword not in _SWITCHES:
        return f"--{flag}={value}"
    if value not in (True, False):
        raise HostlessError(f"`{keyword}` must be True or False.")
    return f"--{flag}" if value else f"--no-{flag}"
