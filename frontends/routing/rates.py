"""How long computing, copying and fetching take: assumed at first, then measured."""

from dataclasses import dataclass

# An engine that has measured nothing, in a cluster that has not either, is taken for a small GPU.
ASSUMED_TOKENS_PER_SECOND = 5000
ASSUMED_ATTENTION_PARITY = 4096
ASSUMED_BYTES_PER_SECOND = 1e9
# A GPU computes a block sooner than that rate copies it, so no copy would be tried, or measured.
# So the assumed time is at most this share of computing's, which a fetch and a pull together beat.
ASSUMED_SHARE_OF_COMPUTING = 0.25
# The assumption counts as a transfer of this size, so that small ones, which measure only
# latency, hardly move the rate.
ASSUMED_BYTES = 16 << 20
# What is judged slow is avoided, and so never measured again, unless the judgement expires.
FRESH_SECONDS = 30.0


@dataclass
class TransferRate:
    """Each measurement halves the weight of those before it."""

    _bytes: float = 0.0
    _seconds: float = 0.0
    _measured_at: float = 0.0

    def add(self, size: float, seconds: float, now: float) -> None:
        kept = 0.5 if now - self._measured_at <= FRESH_SECONDS else 0.0
        self._bytes = kept * self._bytes + size
        self._seconds = kept * self._seconds + seconds
        self._measured_at = now

    def seconds_per_byte(self, now: float, to_compute: float) -> float:
        """`to_compute` is the seconds in which an engine makes a byte of KV."""
        assumed = min(1 / ASSUMED_BYTES_PER_SECOND, ASSUMED_SHARE_OF_COMPUTING * to_compute)
        if now - self._measured_at > FRESH_SECONDS:
            return assumed
        return (self._seconds + ASSUMED_BYTES * assumed) / (self._bytes + ASSUMED_BYTES)
