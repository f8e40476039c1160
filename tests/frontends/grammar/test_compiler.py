import asyncio
import subprocess
import sys

import psutil
import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import GrammarSpec, compiler, trial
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


def test_llguidance_is_not_imported_before_its_first_use():
    check = "import sys, hostless.frontends.grammar; assert 'llguidance' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", check], check=True)
