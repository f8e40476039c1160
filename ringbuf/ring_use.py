"""How much of one connection's credit is taken."""

from typing import NamedTuple


class RingUse(NamedTuple):
    requests: int  # that the device has
    request_credits: int
    pages: int  # of payloads that wait on the device
    page_credits: int
    backlog: int  # requests that wait in the frontend for credit
