"""Hold greedy tokens and their logprobs on five chats against `transformers` in float32."""

import argparse

from ..frontends import LLM
from ..ringbuf.records import MAX_TOP_LOGPROBS
from .command import Results, add_model, new_parser, run_benchmark
from .figure import Figure, ran_on
from .reference import float32_model, require_transformers

NEW_TOKENS = 24
TOLERANCE = 0.05
LEDGER = " ".join(f"On day {day} the mill ground {day * 37 % 91} sacks." for day in range(1, 46))
CHATS = {
    "question": [("user", "What is the capital of France?")],
    "system and turns": [
        ("system", "You answer like a sailor."),
        ("user", "Name a colour."),
        ("assistant", "Blue, like the sea."),
        ("user", "Why is the sea that colour?"),
    ],
    "code": [("user", "Write a Python function that reverses a string.\n\n\tUse  slices.")],
    "beyond ASCII": [("user", "Translate «naïve café» and 東京 into English 🙂")],
    "long": [("user", f"{LEDGER}\nDescribe this record in your own words.")],
}


def measure(args: argparse.Namespace) -> Results:
    require_transformers()
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in CHATS.values()]
    fields = {"temperature": 0, "max_tokens": NEW_TOKENS, "top_logprobs": MAX_TOP_LOGPROBS}
    with LLM(args.model, device=args.device) as llm:
        results = llm.chat(chats, fields, logprobs=True, use_tqdm=False)

    import torch

    model, differences, unlike = float32_model(args.model), [], []
    for result in results:
        prompt, (output,) = result.prompt_token_ids, result.outputs
        logits = model(torch.tensor([[*prompt, *output.token_ids]])).logits[0, len(prompt) - 1 : -1]
        for ours, row in zip(output.logprobs or (), logits.log_softmax(-1), strict=True):
            unlike.append(ours.token_id != int(row.argmax()))
            differences += [abs(e.logprob - float(row[e.token_id])) for e in ours.top_logprobs]

    def figure(name: str, value: float, target: float, note: str) -> Figure:
        where = ran_on(args.device)
        return Figure(
            name=name,
            unit="",
            ours=[value],
            lower_is_better=True,
            target=target,
            ran_on=where,
            note=note,
        )

    return Results(
        [
            figure("Greedy tokens that differ", sum(unlike), 0, f"Of {len(unlike)}."),
            figure(
                "Largest error in a logprob",
                max(differences),
                TOLERANCE,
                f"Of {len(differences):,}.",
            ),
        ]
    )


if __name__ == "__main__":
    parser = new_parser("accuracy", __doc__)
    add_model(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of the engine")
    run_benchmark(measure, parser.parse_args())
