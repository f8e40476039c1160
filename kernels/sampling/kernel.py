"""The sampler's three launches. `survey` reads every logit; the later two read them all again only
for a truncated row. Every sum has a fixed order, so the same logits give the same token.
"""

import triton
import triton.language as tl

from . import layout
from .adjustments import add_biases, is_penalised, penalise
from .logprobs import first_at, list_likeliest, log_sum_exp, merge_alternatives, slice_list
from .masks import apply_mask, has_mask
from .plan import (
    alternative_count,
    choose_way,
    load_float,
    store_float,
    uniform_of,
    weight_scale,
    write_plan,
)
from .slices import (
    final_logits,
    is_finite,
    load_field,
    load_slice,
    model_logits,
    plain_masses,
    row_scratch,
    store_field,
    weigh,
)
from .truncation import cut, find_bracket, has_cut_off, set_aside, tally_levels


@triton.jit
def survey(
    rows, logits, stride, vocab, plans, summaries, adjusted,
    lists, width, row_token, row_seat, positions, prompt_tokens, lengths, samplings,
    seat_tokens, token_stride, stop_id_counts, seat_stop_ids, stop_stride,
    bias_counts, seat_biases, bias_stride, masks, mask_owners,
    SLICE: tl.constexpr, SLICES: tl.constexpr,
):  # fmt: skip
    """Summarises each slice before and after its adjustments, and writes the row's plan."""
    index, row = tl.program_id(0), tl.program_id(1)
    if row >= tl.load(rows):
        return
    raw = load_slice(model_logits(logits, stride), index, width, SLICE)
    summary = summaries + row * (layout.FIELDS * SLICES)
    seat = tl.load(row_seat + row).to(tl.int64)
    position = tl.load(positions + tl.load(row_token + row)) + 1
    sampling = samplings + seat * layout.SAMPLING_WORDS
    tokens = seat_tokens + seat * token_stride
    prompt = tl.load(prompt_tokens + seat)
    way = choose_way(sampling, position < tl.load(lengths + seat), vocab)
    scale = weight_scale(sampling)
    wanted = alternative_count(sampling, vocab)
    biases = tl.load(bias_counts + seat)
    seen = tl.where(is_penalised(sampling), position, 0)
    too_early = (position - prompt).to(tl.uint32) < tl.load(sampling + layout.MIN_TOKENS).to(
        tl.uint32
    )
    banned = tl.where(too_early, tl.load(stop_id_counts + seat), 0)
    mask = tl.load(masks + seat)
    is_adjusted = (way != layout.GIVEN) & (((biases | seen | banned) != 0) | (mask != 0))
    if index == 0:
        plan = plans + row * layout.PLAN_WORDS
        write_plan(plan, sampling, way, is_adjusted, tokens, position, vocab)

    start = index * SLICE
    ids = start + tl.arange(0, SLICE)
    usable = (tl.abs(raw) <= layout.LARGEST_LOGIT) | (ids >= width)
    raw_peak = tl.max(tl.where(usable, raw, float("inf")))
    store_field(summary, layout.RAW_PEAK, raw_peak, SLICES)
    values = tl.where(ids < vocab, raw, layout.ABSENT)
    if wanted >= 0:
        store_field(summary, layout.RAW_MASS, tl.sum(tl.exp(raw - raw_peak)), SLICES)
        list_likeliest(slice_list(lists, index), wanted, values, ids, 0.0, layout.ABSENT)

    missed = False
    if is_adjusted:
        own = row_scratch(adjusted, SLICE) + start
        marks = own.to(tl.pointer_type(tl.int32))
        if biases > 0:
            values = add_biases(
                values, marks, start, seat_biases + seat * bias_stride, biases, SLICE
            )
        if (seen | banned) != 0:
            stop_ids = seat_stop_ids + seat * stop_stride
            values = penalise(
                values, marks, start, sampling, tokens, seen, prompt, stop_ids, banned, SLICE
            )
        if mask != 0:
            missed = ~has_mask(mask, tl.load(mask_owners + seat), position)
            if not missed:
                values = apply_mask(values, marks, start, mask, vocab, SLICE)
        tl.store(own + tl.arange(0, SLICE), values)

    peak = raw_peak
    if is_adjusted | (start + SLICE > vocab):
        peak = tl.where(missed, layout.MISSED_PEAK, tl.max(values))
    store_field(summary, layout.PEAK, peak, SLICES)
    if way >= layout.PLAIN:
        store_field(summary, layout.MASS, tl.sum(tl.exp2((values - peak) * scale)), SLICES)
    if way == layout.TRUNCATED:
        least = tl.min(tl.where(values > layout.BANNED, values, layout.LARGEST_LOGIT))
        store_field(summary, layout.LEAST, least, SLICES)


@triton.jit
def tally(
    rows, logits, stride, vocab, plans, summaries, adjusted,
    lists, levels, alternatives, alternative_stride,
    SLICE: tl.constexpr, SLICES: tl.constexpr,
):  # fmt: skip
    """Tallies each slice for top-k and top-p. One block also writes the row's alternatives."""
    index, row = tl.program_id(0), tl.program_id(1)
    plan = plans + row * layout.PLAN_WORDS
    summary = summaries + row * (layout.FIELDS * SLICES)
    tallies = (tl.load(plan + layout.WAY) == layout.TRUNCATED) & has_cut_off(plan)
    wanted = tl.where(index == tl.num_programs(0) - 1, tl.load(plan + layout.ALTERNATIVES), 0)
    if (row >= tl.load(rows)) | ~(tallies | (wanted > 0)):
        return
    values = load_slice(final_logits(plan, logits, stride, adjusted, SLICE), index, vocab, SLICE)
    if is_finite(summary, SLICES):
        if tallies:
            tally_levels(values, plan, summary, levels + row * layout.LEVELS, vocab, SLICES)
        if wanted > 0:
            merge_alternatives(
                alternatives + row * alternative_stride, wanted, lists, summary, SLICES
            )


@triton.jit
def choose(
    rows, logits, stride, vocab, plans, summaries, adjusted,
    levels, candidates, chosen,
    SLICE: tl.constexpr, SLICES: tl.constexpr,
):  # fmt: skip
    """One block chooses a row's token: the first, or for a truncated row the last to arrive."""
    index, row = tl.program_id(0), tl.program_id(1)
    plan = plans + row * layout.PLAN_WORDS
    summary = summaries + row * (layout.FIELDS * SLICES)
    way = tl.load(plan + layout.WAY)
    if (row >= tl.load(rows)) | ((index > 0) & (way != layout.TRUNCATED)):
        return
    final = final_logits(plan, logits, stride, adjusted, SLICE)
    peaks = load_field(summary, layout.PEAK, layout.ABSENT, SLICES)
    peak = tl.max(peaks)
    # The tag may have come between two slices' looks at it. Then the whole row has missed it.
    failure = tl.where(peak == layout.MISSED_PEAK, layout.MASK_MISSED, 0)
    failure = tl.where(peak == layout.ABSENT, layout.MASK_EMPTY, failure)
    failure = tl.where(is_finite(summary, SLICES), failure, layout.NOT_FINITE)
    if failure != 0:
        tl.store(chosen + 2 * row, failure, index == 0)
        tl.store(chosen + 2 * row + 1, 0, index == 0)
        return

    token = tl.load(plan + layout.GIVEN_TOKEN)
    if way == layout.GREEDY:
        best = first_at(peaks, peak, tl.arange(0, SLICES))
        values = load_slice(final, best, vocab, SLICE)
        token = best * SLICE + first_at(values, peak, tl.arange(0, SLICE))
    elif way == layout.PLAIN:
        masses = plain_masses(plan, summary, SLICES)[1]
        token = _draw(plan, final, vocab, masses, layout.BANNED, peak, SLICE, SLICES)
    elif way == layout.TRUNCATED:
        values = load_slice(final, index, vocab, SLICE)
        pool = row_scratch(candidates, SLICE)
        low, high, end, missing = find_bracket(
            plan, summary, levels + row * layout.LEVELS, peak, SLICES
        )
        set_aside(values, low, end, peak, plan, summary, pool + index * SLICE, SLICES)
        token = -1
        if _is_last_to_arrive(plan):
            floor, masses = cut(low, high, missing, peak, plan, summary, pool, SLICE, SLICES)
            token = _draw(plan, final, vocab, masses, floor, peak, SLICE, SLICES)

    if token >= 0:
        logprob = 0.0
        if tl.load(plan + layout.ALTERNATIVES) >= 0:
            logit = tl.load(model_logits(logits, stride) + token)
            logprob = tl.maximum(logit - log_sum_exp(summary, SLICES), -layout.LARGEST_LOGIT)
        tl.store(chosen + 2 * row, token)
        store_float(chosen + 2 * row + 1, logprob)


@triton.jit
def _is_last_to_arrive(plan):
    """That block sees all that the row's other blocks stored before they arrived."""
    tl.debug_barrier()
    earlier = tl.atomic_add(plan + layout.ARRIVALS, 1, sem="acq_rel")
    tl.debug_barrier()
    return earlier == tl.num_programs(0) - 1


@triton.jit
def _draw(plan, row, vocab, masses, floor, peak, SLICE: tl.constexpr, SLICES: tl.constexpr):
    """Inverts the distribution in token order: first over the slices, then within one."""
    masses = masses.to(tl.float64)
    left = tl.sum(masses) * tl.load(uniform_of(plan))
    index = _first_past(masses, left)
    left -= tl.sum(tl.where(tl.arange(0, SLICES) < index, masses, 0.0))
    scale, least_weight = load_float(plan + layout.SCALE), load_float(plan + layout.LEAST_WEIGHT)
    weights = weigh(load_slice(row, index, vocab, SLICE), floor, peak, scale, least_weight)
    return index * SLICE + _first_past(weights, left.to(tl.float32))


@triton.jit
def _first_past(weights, left):
    """Where the running sum passes `left`. If rounding leaves a sliver over, the last weight."""
    places = tl.arange(0, weights.shape[0])
    past = tl.min(tl.where((tl.cumsum(weights) > left) & (weights > 0), places, weights.shape[0]))
    if past == weights.shape[0]:
        past = tl.max(tl.where(weights > 0, places, 0))
    return past
