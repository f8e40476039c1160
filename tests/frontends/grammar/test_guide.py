import asyncio
import random
import threading

import pytest

from hostless.frontends.api_error import ApiError
from hostless.frontends.grammar import GrammarSpec, Guide, guide
from support.schemas import assert_valid, random_schema

WORDS = GrammarSpec.regex("ab?c?", "guided_regex")
OBJECT = GrammarSpec.json_object()


@pytest.mark.parametrize("tokenizer", ["byte_level", "sentencepiece"])
def test_any_path_through_the_masks_validates(make_rig, request, tokenizer):
    rig = make_rig(request.getfixturevalue(tokenizer), extra_rows=70)
    for seed in range(40):
        chance = random.Random(seed)
        schema = random_schema(chance)
        assert_valid(rig.sample(GrammarSpec.json_schema(schema, "p"), chance.choice), schema)


@pytest.mark.parametrize("spare", [0, 1, 31])
def test_a_mask_has_whole_words_and_no_bit_past_the_vocabulary(make_rig, rig, spare):
    padded = make_rig(extra_rows=320 - spare - rig.tokens)

    async def first_mask():
        return await (await padded.start(GrammarSpec.regex(".*", "p"))).mask()

    mask = padded.run(first_mask())
    assert len(mask) == 40
    assert int.from_bytes(mask, "little").bit_length() <= rig.tokens


def test_a_model_that_prefers_whitespace_still_ends(rig):
    def spaces_first(allowed):
        blank = [id for id in allowed if rig.vocabulary.token_bytes(id).isspace()]
        return (blank or allowed)[0]

    schema = {"type": "array", "items": {"type": "null"}, "minItems": 2, "maxItems": 2}
    text = rig.sample(GrammarSpec.json_schema(schema, "p"), spaces_first)
    assert_valid(text, schema)
    assert len(text) > len("[null,null]")


def test_every_stop_id_is_allowed_where_the_reply_is_complete_and_only_there(rig):
    (a,), (b,), (c,) = map(rig.ids, "abc")

    async def follow():
        reply = await rig.start(GrammarSpec.regex("a|c|ab", "p"), [rig.end_ids[1], c])
        assert await reply.allowed() == [a]
        reply.guide.advance(a)
        assert await reply.allowed() == [b, c, rig.end_ids[1]]

    rig.run(follow())


@pytest.mark.parametrize(
    ("stops", "text", "param"), [("a", "", "guided_regex"), ("", "abc", "stop_token_ids")]
)
def test_no_way_on_is_an_error_not_an_empty_mask(rig, stops, text, param):
    async def follow():
        reply = await rig.start(WORDS, rig.ids(stops))
        for id in rig.ids(text):
            await reply.mask()
            reply.guide.advance(id)
        await reply.mask()

    with pytest.raises(ApiError) as caught:
        rig.run(follow())
    assert (caught.value.param, caught.value.code) == (param, "grammar_failed")


def test_a_failed_matcher_gives_one_error_and_its_grammar_is_not_reused(rig):
    before = rig.compile(WORDS)

    async def follow():
        reply = await rig.start(WORDS)
        await reply.mask()
        for id in rig.ids("xy"):
            reply.guide.advance(id)
        with pytest.raises(ApiError, match="could not be followed"):
            await reply.mask()
        assert not reply.has_news

    rig.run(follow())
    assert rig.compile(WORDS) is not before


def test_a_slow_grammar_moves_to_a_thread_and_holds_no_other_back(make_rig, monkeypatch):
    rig, release = make_rig(), threading.Event()
    (a,), (b,), (c,) = map(rig.ids, "abc")
    mask_after = Guide.mask_after

    def held_at_b(self, token):
        if token == b:
            assert threading.current_thread() is not threading.main_thread()
            release.wait(60)
        return mask_after(self, token)

    async def follow():
        slow, closed = await rig.start(WORDS), await rig.start(WORDS)
        fast = await rig.start(GrammarSpec.regex("a+", "p"))
        await asyncio.gather(slow.mask(), closed.mask(), fast.mask())
        with monkeypatch.context() as patch:
            patch.setattr(guide, "HEAVY_MASK_SECONDS", -1)
            slow.guide.advance(a)
            await slow.mask()
        slow.guide.advance(b)
        closed.guide.advance(a)
        closed.guide.close()
        fast.guide.advance(a)
        assert fast.has_news
        assert not slow.has_news
        release.set()
        assert await slow.allowed() == [c, *rig.end_ids]
        assert not closed.has_news

    monkeypatch.setattr(Guide, "mask_after", held_at_b)
    rig.run(follow())


@pytest.mark.parametrize("closing", ["</think>", "<s>"])
def test_reasoning_may_come_before_the_constraint(rig, closing):
    optional, opened = OBJECT.after("<think>", closing), OBJECT.after(None, closing)
    assert rig.accepts(optional, "{}")
    assert rig.accepts(optional, f"<think>\nany {{ text{closing}\n\n{{}}")
    assert rig.accepts(opened, f"{closing}{{}}")
    assert not rig.accepts(opened, "{}")
    assert not rig.accepts(opened, f"a{closing}b{closing}{{}}")


def test_composed_grammars_use_their_parts_and_blame_the_one_at_fault(rig):
    text = 'start: "@one" @one @two'
    assert rig.accepts(GrammarSpec.composed(text, {"one": OBJECT, "two": WORDS}, "p"), "@one{}ab")
    broken = {"one": OBJECT, "two": GrammarSpec.regex("(", "tools[1]")}
    with pytest.raises(ApiError, match=r"`tools\[1\]`"):
        rig.compile(GrammarSpec.composed(text, broken, "tools"))
