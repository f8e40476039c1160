"""Where the sampler's inputs lie, and what its launches leave for each other. All in 32-bit words.

A row of logits is cut into slices, and each launch has one block for each slice of each row.
"""

# HlSampling and the limits of csrc/ring/wire.h.
SAMPLING_WORDS = 12
(
    SEED_LOW, SEED_HIGH, CHOICE, TOP_K, TEMPERATURE, TOP_P, MIN_P,
    REPETITION_PENALTY, PRESENCE_PENALTY, FREQUENCY_PENALTY, MIN_TOKENS, LOGPROBS,
) = range(SAMPLING_WORDS)  # fmt: skip
MAX_STOP_IDS = 256
MAX_BIASES = 1024
MAX_ALTERNATIVES = 20
MASK_BITS_OFFSET = 64  # in bytes
# In place of a token, as in csrc/scheduler/batch.h.
NOT_FINITE, MASK_MISSED, MASK_EMPTY = -1, -2, -3

# Logits are held within this, and a model's logit beyond it counts as not finite.
LARGEST_LOGIT = 1e30
BANNED = -2 * LARGEST_LOGIT
# Stands in where there is no token. Unlike minus infinity, it makes no NaN when subtracted.
ABSENT = -4 * LARGEST_LOGIT
# The peak of a slice that missed its mask, and so of its row.
MISSED_PEAK = 4 * LARGEST_LOGIT

# A row's plan: its request's parameters, made safe, where one load reaches them.
PLAN_WORDS = 16
WAY = 0
GIVEN_TOKEN = 1
ALTERNATIVES = 2  # how many; -1 for no logprobs at all
IS_ADJUSTED = 3  # its logits are in the scratch
KEPT_COUNT = 4  # top_k; 0 for no limit
KEPT_SHARE = 5  # top_p
LEAST_WEIGHT = 6  # min_p
SCALE = 7  # a token's weight is 2 ** ((logit - peak) * scale)
ARRIVALS = 8  # blocks of the last launch that have done their part
UNIFORM = 10  # a float64

# The ways to choose. A truncated row has min_p, top_k or top_p.
GIVEN, GREEDY, PLAIN, TRUNCATED = range(4)

# A row's summary: for each field, a float32 for each slice.
RAW_PEAK = 0  # infinite if any logit is not finite
RAW_MASS = 1  # the sum of exp(logit - the slice's raw peak)
PEAK = 2  # from here on, of the adjusted logits
LEAST = 3
MASS = 4  # the sum of the weights, as if the slice's peak were the row's
SURE_MASS = 5  # of the tokens that are kept wherever in its bracket the cut-off lies
CANDIDATES = 6  # how many tokens lie in the bracket
FIRST_TALLY = 7  # for each level: the count (with top_k) or the mass at or above it
LEVELS = 16
FIELDS = FIRST_TALLY + LEVELS

# Room for a slice's alternatives, as HlLogprob: MAX_ALTERNATIVES, up to a power of two.
ALTERNATIVE_ROOM = 32

CANDIDATE_TILE = 32
