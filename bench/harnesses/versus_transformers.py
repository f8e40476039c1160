"""Compares the log-likelihoods that lm-evaluation-harness logged with those of `transformers`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def logged(samples: Path) -> Iterator[tuple[str, str, float, bool]]:
    """Each context and continuation, its log-likelihood, and whether it is the greedy one."""
    with samples.open(encoding="utf-8") as lines:
        for sample in map(json.loads, lines):
            replies = sample["filtered_resps"]
            for asked, (score, greedy) in zip(sample["arguments"].values(), replies, strict=True):
                yield asked["arg_0"], asked["arg_1"], float(score), str(greedy) == "True"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples", type=Path, help="a file that --log_samples wrote")
    args = parser.parse_args()

    import torch
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(args.model)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    differences, agreed = [], 0
    for context, continuation, score, greedy in logged(args.samples):
        start = len(tokenizer.encode(context, add_special_tokens=False))
        ids = torch.tensor(tokenizer.encode(context + continuation, add_special_tokens=False))
        with torch.no_grad():
            logprobs = model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1)
        differences.append(abs(logprobs.gather(1, ids[start:, None]).sum().item() - score))
        agreed += greedy == logprobs.argmax(-1).equal(ids[start:])
    print(f"{len(differences)} log-likelihoods differ by at most {max(differences):.4f}")
    print(f"{agreed} agree on whether the continuation is the greedy one")


if __name__ == "__main__":
    main()
