"""The figures, for each state of the host."""

from statistics import median

from ..figure import Figure, RanOn
from .streams import Streams
from .treatments import SPINNERS, STATES

RATE, KEPT = "One stream, host {}", "Speed kept, host {}"
LLAMA_CPP, HOST_LOOP = "llama.cpp", "--loop host"
MOST_OTHERS_CORES = 0.1
NOTES = {
    "starved": f"The host is confined to one core, with {SPINNERS} busy processes for each CPU.",
    "frozen": "The host has had SIGSTOP since before the request was sent.",
}
PEER_NOTES = {
    (LLAMA_CPP, "starved"): " llama.cpp has no separate host, so all of it stays on the device's "
    "cores, and only the busy processes are the same.",
    (LLAMA_CPP, "frozen"): " So has llama.cpp's one process, which also does its arithmetic.",
}


def figures(ours: Streams, peer: Streams | None, peer_name: str, ran_on: RanOn) -> list[Figure]:
    sides = ours, peer or {state: [] for state in STATES}

    def figure(name: str, unit: str, samples: list[list[float]], note: str = "") -> Figure:
        return Figure(
            name=name,
            unit=unit,
            ours=samples[0],
            peer=samples[1],
            peer_name=peer_name if samples[1] else "",
            lower_is_better=unit == "ms",
            ran_on=ran_on,
            note=note,
        )

    found = []
    for state in STATES:
        rates = [[stream.tokens_per_second for stream in side[state]] for side in sides]
        found.append(figure(RATE.format(state), "tokens/s", rates))
    for state, note in NOTES.items():
        note += PEER_NOTES.get((peer_name, state), "") if peer else ""
        others = max(median(s.others_cores for s in side[state]) for side in sides if side[state])
        if others > MOST_OTHERS_CORES:
            note += f" Other programs used {others:.1f} cores; run it again on an idle machine."
        found.append(figure(KEPT.format(state), "%", [_kept(s, state) for s in sides], note))
    for state in STATES:
        firsts = [[s.first_token_ms for s in side[state] if s.first_token_ms] for side in sides]
        if firsts[0]:
            note = f"{peer_name} gave none." if peer and not firsts[1] else ""
            found.append(figure(f"A new request's first token, host {state}", "ms", firsts, note))
    return found


def _kept(streams: Streams, state: str) -> list[float]:
    """Against the idle stream of the same round."""
    rounds = zip(streams[state], streams["idle"], strict=True)
    return [100 * treated.tokens_per_second / idle.tokens_per_second for treated, idle in rounds]
