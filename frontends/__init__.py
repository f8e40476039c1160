"""The OpenAI-compatible server and everything about text.

The names in `__all__` are Hostless's public Python interface (docs/python.md). Every frontend
process imports this file, so they load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import HostlessError

__all__ = ["LLM", "HostlessError", "Logprob", "Output", "Result", "ToolCall", "Usage"]

if TYPE_CHECKING:
    from .client.llm import LLM
    from .client.results import Logprob, Output, Result, ToolCall, Usage
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            module = ".client.llm" if name == "LLM" else ".client.results"
            return getattr(import_module(module, __name__), name)
        if name == "SamplingParams":  # `from … import` would drop the text of an AttributeError
            raise ImportError(
                "Hostless has no SamplingParams; write llm.generate(prompts, temperature=0.8), "
                "or give a dict where vLLM takes a SamplingParams."
            )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
