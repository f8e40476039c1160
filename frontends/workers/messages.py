"""What a supervisor and a worker tell each other, over a socket pair that only they hold.

The worker says `Hello` and gets the `Plan`, so no key is on its command line or in its
environment. It answers `Ready` or `Failed`. After a first `Stop` it refuses new requests, and says
`Drained` when it has none left. The second `Stop` ends it.
"""

from dataclasses import dataclass

from ...nic.fingerprint import Fingerprint


class Hello:
    pass


@dataclass(frozen=True)
class Ready:
    models: dict[str, Fingerprint]  # by name, in the order of /v1/models


@dataclass(frozen=True)
class Failed:
    cause: str


class Stop:
    pass


class Drained:
    pass
