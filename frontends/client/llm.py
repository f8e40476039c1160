"""The class that programs use."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from ...errors import HostlessError
from ..local_engine import LocalEngine
from . import options
from .results import Result

if TYPE_CHECKING:
    from .bodies import Bodies

Prompt = str | Sequence[int]
Conversation = Sequence[Mapping[str, Any]]
SamplingParams = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class LLM:
    """A model, run by an engine that starts here and ends with this object or this process.

    `model` is a Hugging Face Hub id or a folder. The keywords are the flags of `hostless serve`,
    such as `max_model_len=4096`. Any thread may call the methods. They raise `HostlessError`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        chat_template: str | os.PathLike[str] | None = None,
        device_timeout: float | None = None,
        **engine_options: Unpack[options.EngineKeywords],
    ) -> None:
        arguments = options.engine_arguments(model, engine_options)
        settings = options.frontend_settings(chat_template)
        device_timeout = options.device_timeout(device_timeout)
        self._model = os.fspath(model)
        engine = LocalEngine(arguments, remedy="standard error may have the cause")
        try:
            from .embedded import EmbeddedFrontend  # slow, so it happens while the model loads

            self._frontend = EmbeddedFrontend(engine)
        except BaseException:
            engine.close()
            raise
        weakref.finalize(self, self._frontend.close)  # which also runs at exit
        try:
            self._frontend.open(settings, device_timeout, engine_options.get("max_num_seqs"))
        except BaseException:
            self.close()
            raise

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        sampling_params: SamplingParams | None = None,
        *,
        use_tqdm: bool = True,
        **fields: Any,
    ) -> list[Result]:
        """Continues a prompt or each of several. A prompt is a text or a list of token ids.

        The keywords are the fields of /v1/completions, such as `max_tokens=64, temperature=0`.
        `sampling_params` holds more of them: one dict, or one for each prompt.
        There is a result for each prompt, in their order.
        """
        from .bodies import completion_bodies

        return self._run(completion_bodies(prompts, sampling_params, fields), use_tqdm)

    def chat(
        self,
        messages: Conversation | Iterable[Conversation],
        sampling_params: SamplingParams | None = None,
        *,
        use_tqdm: bool = True,
        **fields: Any,
    ) -> list[Result]:
        """Answers a conversation or each of several. A conversation is a list of messages.

        The keywords are the fields of /v1/chat/completions, such as `tools` or `response_format`.
        `sampling_params` holds more of them: one dict, or one for each conversation.
        There is a result for each conversation, in their order.
        """
        from .bodies import chat_bodies

        return self._run(chat_bodies(messages, sampling_params, fields), use_tqdm)

    def close(self) -> None:
        """Ends the engine and frees its memory. Calls that are running on other threads fail."""
        self._frontend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LLM({self._model!r})"

    def __reduce__(self) -> NoReturn:
        raise HostlessError("An LLM cannot be copied or pickled; share it between threads instead.")

    def _run(self, bodies: "Bodies", use_tqdm: bool) -> list[Result]:
        from .progress import Counts, Progress

        counts = Counts(len(bodies.inputs))
        with closing(Progress(counts, use_tqdm)) as progress:
            return self._frontend.run(bodies, counts, progress.show)
