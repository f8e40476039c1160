"""Turns a call's arguments into request bodies, so that the HTTP API's own code checks them."""

import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ...errors import HostlessError
from ..api_error import bad_field
from .fields import check_names


@dataclass(frozen=True)
class Bodies:
    """One for each of `inputs`, made when it is wanted."""

    chat: bool
    inputs: Sequence[Any]  # prompts or conversations
    shared: Mapping[str, Any]
    own: Sequence[Mapping[str, Any]] | None  # each input's own fields

    def name(self, index: int) -> str:
        return f"{'messages' if self.chat else 'prompts'}[{index}]"

    def body(self, index: int) -> bytes:
        key = "messages" if self.chat else "prompt"
        given = _plain(self.inputs[index])
        if not self.chat:
            _check_prompt(given)
        fields = {**self.shared, **(self.own[index] if self.own else {}), key: given}
        members = [f'"{name}":{_json(name, value)}' for name, value in fields.items()]
        return f'{{{",".join(members)},"return_token_ids":true}}'.encode()


def completion_bodies(prompts: object, params: object, fields: Mapping[str, Any]) -> Bodies:
    if isinstance(prompts, str | bytes | Mapping):
        inputs: list[Any] = [prompts]
    else:
        inputs = _listed(prompts, "`prompts` must be a text, a list of token ids or a list of them")
        if inputs and all(isinstance(_plain(item), Integral) for item in inputs):
            inputs = [inputs]
    return _with_own_priorities(_bodies(False, inputs, params, fields))


def chat_bodies(messages: object, params: object, fields: Mapping[str, Any]) -> Bodies:
    rule = (
        '`messages` must be a list such as [{"role": "user", "content": "Hi"}], or a list of them'
    )
    inputs = _listed(messages, rule)
    if inputs and isinstance(inputs[0], str):
        raise HostlessError(f"{rule}; it holds a text.")
    if inputs and isinstance(inputs[0], Mapping):
        inputs = [inputs]
    return _with_own_priorities(_bodies(True, inputs, params, fields))


def _bodies(chat: bool, inputs: list[Any], params: object, fields: Mapping[str, Any]) -> Bodies:
    check_names(fields, chat)
    if params is None or isinstance(params, Mapping):
        return Bodies(chat, inputs, {**fields, **_checked(params or {}, fields, chat)}, None)
    own = _listed(params, "`sampling_params` must be a dict of fields, or a list of them")
    if len(own) != len(inputs):
        raise HostlessError(
            f"`sampling_params` has {len(own)} items and the batch has {len(inputs)}; "
            "give one dict for all, or one for each."
        )
    for index, item in enumerate(own):
        try:
            own[index] = _checked(item, fields, chat)
        except HostlessError as error:
            raise HostlessError(f"sampling_params[{index}]: {error}") from None
    return Bodies(chat, inputs, fields, own)


def _with_own_priorities(bodies: Bodies) -> Bodies:
    """As in vLLM, `priority` may be a list, with one for each input."""
    shared, count = dict(bodies.shared), len(bodies.inputs)
    priorities = _plain(shared.pop("priority", None))
    if not isinstance(priorities, list | tuple):
        return bodies
    if len(priorities) != count:
        raise HostlessError(
            f"`priority` has {len(priorities)} items and the batch has {count}; "
            "give one number for all, or one for each."
        )
    pairs = zip(bodies.own or [{}] * count, priorities, strict=True)
    own = [{**fields, "priority": priority} for fields, priority in pairs]
    return Bodies(bodies.chat, bodies.inputs, shared, own)


def _checked(params: object, keywords: Mapping[str, Any], chat: bool) -> Mapping[str, Any]:
    if not isinstance(params, Mapping):
        raise HostlessError(f"It must be a dict of fields, not a {type(params).__name__}.")
    check_names(params, chat)
    if twice := sorted(params.keys() & keywords.keys()):
        raise HostlessError(f"`{twice[0]}` is a keyword and in `sampling_params`; give it once.")
    return params


def _listed(items: object, rule: str) -> list[Any]:
    """A set has no order for the results to follow."""
    items = _plain(items)
    if isinstance(items, str | bytes | Mapping | set | frozenset) or not isinstance(
        items, Iterable
    ):
        raise HostlessError(f"{rule}, not a {type(items).__name__}.")
    return list(items)


def _check_prompt(prompt: object) -> None:
    """The API would take a list of texts for several prompts, and give them one place here."""
    if isinstance(prompt, str):
        return
    listed = isinstance(prompt, Sequence) and not isinstance(prompt, bytes)
    if listed and all(type(id) is int or isinstance(_plain(id), int) for id in prompt):  # type: ignore[attr-defined]
        return
    remedy = "."
    if isinstance(prompt, Mapping):
        remedy = ": give the value of vLLM's `prompt` or `prompt_token_ids` itself, or use chat()."
    raise bad_field("prompt", f"must be a text or a list of token ids{remedy}")


def _plain(value: Any) -> Any:
    """Arrays, tensors, series and their scalars all have `tolist`."""
    return value.tolist() if hasattr(value, "tolist") else value


def _json(name: str, value: object) -> str:
    if name == "logit_bias" and isinstance(value, Mapping):
        value = {_plain(id): bias for id, bias in value.items()}
    try:
        return json.dumps(value, allow_nan=False, default=_as_json)
    except (TypeError, ValueError, RecursionError) as error:
        raise bad_field(name, f"is not JSON: {str(error).rstrip('.')}.") from None


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_json_schema") and isinstance(value, type):
        raise TypeError(
            f'write {{"type": "json_schema", "json_schema": {{"name": "{value.__name__}", '
            f'"schema": {value.__name__}.model_json_schema()}}}} for a `response_format`'
        )
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
