"""Fields of OpenAI's and vLLM's APIs that would change the reply and are not implemented.

Ignoring one would answer a different question, so all but its neutral values are refused.
"""

import json
from collections.abc import Mapping
from typing import Any

from .api_error import bad_field

NeutralValues = Mapping[str, tuple[Any, ...]]

_IN_BOTH: NeutralValues = {
    "best_of": (1,),
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "structural_tag": (),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "logits_processors": ([],),
    "repetition_detection": (),
    "thinking_token_budget": (),
    "watermarking": (False,),
    "prompt_logprobs": (),
    "logprob_token_ids": (),
    "kv_transfer_params": ({},),
    "vllm_xargs": ({},),
}

IN_CHAT: NeutralValues = {
    **_IN_BOTH,
    "modalities": (["text"], []),
    "audio": (),
    "moderation": (),
    "web_search_options": (),
    "verbosity": ("medium",),
    "echo": (False,),
    "chat_template": (),
    "return_prompt_text": (False,),
}

IN_COMPLETIONS: NeutralValues = {
    **_IN_BOTH,
    "suffix": ("",),
    "prompt_embeds": (),
}

IN_TOKENIZE: NeutralValues = {"chat_template": ()}


def refuse_unsupported(present: Mapping[str, Any], unsupported: NeutralValues) -> None:
    for name, value in present.items():
        neutral = unsupported.get(name)
        if neutral is None or value in neutral:
            continue
        if name == "best_of" and value == present.get("n"):
            continue  # every choice is returned, so none is picked
        remedy = f" or set it to {json.dumps(neutral[0])}" if neutral else ""
        raise bad_field(
            name, f"is not supported: leave it out{remedy}.", code="unsupported_parameter"
        )
