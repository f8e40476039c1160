"""A byte-level BPE tokenizer with a ChatML template, for models that have no words of their own."""

import json
from collections.abc import Sequence

SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")  # ids 0 to 2; bytes follow
END_TOKEN = SPECIAL_TOKENS[2]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def byte_tokenizer_json(words: Sequence[str] = ()) -> bytes:
    """The text of tokenizer.json. Merges build each of `words` a byte at a time."""
    letters = _byte_letters()
    tokens = [*SPECIAL_TOKENS, *letters]
    merges = []
    for word in words:
        spelt = "".join(letters[byte] for byte in word.encode())
        for end in range(2, len(spelt) + 1):
            if spelt[:end] not in tokens:
                tokens.append(spelt[:end])
                merges.append([spelt[: end - 1], spelt[end - 1]])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": True, **flags}
            for number, token in enumerate(SPECIAL_TOKENS)
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": merges,
        },
    }
    return json.dumps(document, ensure_ascii=False).encode()


def _byte_letters() -> list[str]:
    """Byte-level BPE spells a visible byte as itself, and the others from U+0100 upwards."""
    stand_ins = map(chr, range(256, 512))
    return [c if c.isprintable() and c != " " else next(stand_ins) for c in map(chr, range(256))]
