import asyncio
import json
import subprocess
import sys
import threading

import psutil
import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import GrammarSpec, compiler, trial
from hostless.frontends.grammar.source import rules_of
from hostless.frontends.grammar.trial_process import matcher_of
from support.processes import gone, wait_until

SLOW = GrammarSpec.json_schema({"properties": {f"p{n}": {} for n in range(19_000)}}, "p")


def word(text):
    return GrammarSpec.choice([text], "p")


def trial_processes():
    children = psutil.Process().children()
    return {c for c in children if not gone(c) and "trial_process" in " ".join(c.cmdline())}


def test_equal_requests_share_a_grammar_within_a_tenant_only(rig):
    async def together():
        leaving = asyncio.create_task(rig.grammars.compile(word("a")))
        staying = [asyncio.create_task(rig.grammars.compile(word("a"))) for _ in range(2)]
        await asyncio.sleep(0)
        leaving.cancel()
        return await asyncio.gather(*staying)

    first, second = rig.run(together())
    assert first is second is rig.compile(word("a"))
    assert rig.compile(word("a"), "another") is not first


def test_the_least_recently_used_and_the_worn_are_dropped(rig, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_CACHED", 2)
    x, y, _, _ = (rig.compile(word(text)) for text in "xyxz")
    assert rig.compile(word("x")) is x
    assert rig.compile(word("y")) is not y
    x.mask_seconds = compiler.RETIREMENT_SECONDS + 1
    assert rig.compile(word("x")) is not x


def test_a_full_queue_answers_429(rig, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_COMPILING", 2)

    async def three():
        work = [rig.grammars.compile(word(f"queued {n}")) for n in range(3)]
        return await asyncio.gather(*work, return_exceptions=True)

    assert [getattr(outcome, "status", 200) for outcome in rig.run(three())] == [200, 200, 429]


def test_a_schema_that_overflows_the_compilers_stack_is_a_400(rig):
    links = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(9900)}
    schema = {"$ref": "#/$defs/d0", "$defs": links | {"d9900": {}}}
    with pytest.raises(ApiError, match="too long a chain") as caught:
        rig.compile(GrammarSpec.json_schema(schema, "p"))
    assert caught.value.status == 400
    assert rig.accepts(word("after"), "after")


def test_a_slow_schema_is_given_up_on(make_rig, monkeypatch):
    monkeypatch.setattr(trial, "MAX_CPU_SECONDS", 0.2)
    rig = make_rig()
    with pytest.raises(ApiError, match=r"more than 0\.2 s") as caught:
        rig.compile(SLOW)
    assert caught.value.status == 400


def test_a_slow_schema_holds_no_other_back_and_closing_ends_it(make_rig, monkeypatch):
    monkeypatch.setattr(trial, "MAX_CPU_SECONDS", 60)
    rig, others = make_rig(), trial_processes()

    async def meanwhile():
        slow = asyncio.create_task(rig.grammars.compile(SLOW))
        await asyncio.sleep(0)
        await rig.grammars.compile(word("quick"))
        assert not slow.done()
        rig.grammars.close()
        with pytest.raises(ApiError, match="shutting down"):
            await slow

    rig.run(meanwhile())
    wait_until(lambda: trial_processes() <= others)


def test_a_lost_trial_process_is_replaced(make_rig):
    rig, others = make_rig(), trial_processes()
    rig.compile(word("one"))
    (process,) = trial_processes() - others
    process.kill()
    wait_until(lambda: gone(process) and process.num_threads() == 1)
    assert rig.accepts(word("two"), "two")


def test_an_object_with_a_thousand_optional_properties_works(rig):
    schema = {"properties": {f"p{n}": {"type": "null"} for n in range(1000)}}
    assert rig.accepts(GrammarSpec.json_schema(schema, "p"), '{"p5": null, "p999": null}')


def test_llguidance_frees_the_gil_to_compile_to_consume_and_for_a_mask(rig):
    schema = {"properties": {f"p{n}": {"type": "null"} for n in range(700)}}
    spec = GrammarSpec.json_schema(schema, "p")
    lexicon = rig.compile(word("a")).lexicon
    source = json.dumps(
        {"grammars": [{"name": n, "lark_grammar": text} for n, text, _ in rules_of(spec, lexicon)]}
    )
    matcher = matcher_of(lexicon.tokenizer, source)
    (brace,) = rig.ids("{")
    assert lets_others_run(lambda: lexicon.consume_without_gil(matcher.deep_copy(), brace))
    assert matcher.consume_token(brace)
    assert lets_others_run(lambda: matcher_of(lexicon.tokenizer, source))
    assert lets_others_run(lambda: matcher.deep_copy().compute_bitmask())
    assert not lets_others_run(lambda: sum(range(10_000)))


def lets_others_run(work):
    """With switching off, another thread gets a turn only if `work` frees the GIL."""
    gate, ran, usual = threading.Lock(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    sys.setswitchinterval(1000)
    try:
        with gate:
            other.start()
        return any((work(), bool(ran))[1] for _ in range(200))
    finally:
        sys.setswitchinterval(usual)
        other.join()


def test_llguidance_is_not_imported_before_its_first_use():
    check = "import sys, hostless.frontends.grammar; assert 'llguidance' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", check], check=True)
