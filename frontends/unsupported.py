"""Fields of OpenAI's and vLLM's APIs that would change the reply and are not implemented.

Ignoring one would answer a different question, so all but its neutral values are refused.
"""

import json
from collections.abc import Mapping
from typing import Any

from .api_error import bad_field

NeutralValues = Mapping[str, tuple[Any, ...]]

_IN_BOTH: NeutralValues = {
    "n": (1,),
    "best_of": (1,),
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "response_format": ({"type": "text"}, {}),
    "structured_outputs": ({},),
    "structural_tag": (),
    "guided_json": (),
    "guided_regex": (),
    "guided_choice": (),
    "guided_grammar": (),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "logits_processors": ([],),
    "repetition_detection": (),
    "thinking_token_budget": (),
    "watermarking": (False,),
    "include_stop_str_in_output": (False,),
    "skip_special_tokens": (True,),
    "truncate_prompt_tokens": (),
    "prompt_logprobs": (),
    "logprob_token_ids": (),
    "return_token_ids": (False,),
    "return_tokens_as_token_ids": (False,),
    "priority": (0,),
    "kv_transfer_params": ({},),
    "vllm_xargs": ({},),
}

IN_CHAT: NeutralValues = {
    **_IN_BOTH,
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "modalities": (["text"], []),
    "audio": (),
    "moderation": (),
    "web_search_options": (),
    "reasoning_effort": (),
    "include_reasoning": (True,),
    "verbosity": ("medium",),
    "echo": (False,),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    "add_special_tokens": (False,),
    "documents": ([],),
    "chat_template": (),
    "chat_template_kwargs": ({},),
    "return_prompt_text": (False,),
}

IN_COMPLETIONS: NeutralValues = {
    **_IN_BOTH,
    "suffix": ("",),
    "prompt_embeds": (),
    "add_special_tokens": (True,),
}

# A list of tools does nothing while the field that chooses among them is "none".
_CHOSEN_BY = {"tools": "tool_choice", "functions": "function_call"}


def refuse_unsupported(present: Mapping[str, Any], unsupported: NeutralValues) -> None:
    for name, value in present.items():
        neutral = unsupported.get(name)
        if neutral is None or value in neutral:
            continue
        remedy = f" or set it to {json.dumps(neutral[0])}" if neutral else ""
        if chooser := _CHOSEN_BY.get(name):
            if present.get(chooser) == "none":
                continue
            remedy = f' or set `{chooser}` to "none"'
        raise bad_field(
            name, f"is not supported: leave it out{remedy}.", code="unsupported_parameter"
        )
