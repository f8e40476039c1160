"""The bodies that GuideLLM and lm-evaluation-harness send, read as they read the answers."""


def test_lm_eval_finds_a_score_for_each_continuation_token_of_each_prompt(server):
    prompts, contexts = [[5, 6, 7, 8], [9, 10]], [2, 1]
    fields = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
    choices = server.complete(prompt=prompts, **fields).json["choices"]
    assert [choice["index"] for choice in choices] == [0, 1]
    for choice, prompt, context in zip(choices, prompts, contexts, strict=True):
        scores = choice["logprobs"]["token_logprobs"][context:-1]
        best = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][context:-1]]
        assert scores == best == [-0.5] * (len(prompt) - context)


def test_guidellm_can_count_the_tokens_of_a_stream_that_it_cuts_off(server):
    server.say("ab</s>cd")
    usage = {"include_usage": True, "continuous_usage_stats": True}
    fields = {"max_completion_tokens": 5, "stop": None, "ignore_eos": True}
    events = server.chat(stream=True, stream_options=usage, **fields).events
    counts = [event["usage"]["completion_tokens"] for event in events]
    assert counts == sorted(counts)
    assert set(counts) >= {1, 2, 4, 5}
    assert counts[-1] == 5
