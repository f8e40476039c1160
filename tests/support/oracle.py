"""What `transformers` computes in float32. It is imported on first use: mark such tests slow."""

import functools

import numpy as np


@functools.lru_cache(maxsize=2)
def model(folder):
    """`folder` may be a Hub id. The result is cached, so do not rewrite a folder after use."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(
        str(folder),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
    ).requires_grad_(False)


@functools.lru_cache(maxsize=2)
def tokenizer(folder):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(str(folder))


def chat_ids(folder, messages):
    """The prompt for a reply to `messages`."""
    return tokenizer(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )


def logprobs(folder, ids) -> np.ndarray:
    """Row i is the distribution, over all embedding rows, of the token after ids[i]."""
    import torch

    return model(folder)(torch.tensor([list(ids)])).logits[0].log_softmax(-1).numpy()


def greedy(folder, ids, n) -> list[int]:
    """The next n tokens, with no penalty and no stop at an end token."""
    import torch

    tokens, fresh, cache = [], list(ids), None
    for _ in range(n):
        output = model(folder)(torch.tensor([fresh]), cache=cache, use_cache=True)
        fresh, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        tokens += fresh
    return tokens
