import pytest

from hostless.kvfabric.block_names import BlockNames
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint
from hostless.ringbuf.encoding import EncodedRequest
from hostless.ringbuf.records import MAX_LOGIT_BIASES, MAX_STOP_IDS
from hostless.ringbuf.slot_shape import SlotShape
from support.links import KEY, request

NAMER = BlockNames(KEY, Fingerprint(**dict.fromkeys(IDENTITY_FIELDS, "")))


@pytest.mark.parametrize("max_length", [1, 2048, 2**20 + 1])
@pytest.mark.parametrize("seats", [1, 300, 4096])
def test_the_credits_cover_every_seat_and_the_largest_request(seats, max_length):
    shape = SlotShape.for_engine(seats=seats, logit_rows=seats, max_length=max_length)
    largest = request(
        [0] * max_length,
        0,
        stop_ids=range(MAX_STOP_IDS),
        logit_bias=dict.fromkeys(range(MAX_LOGIT_BIASES), 1.0),
    )
    assert shape.page_credits >= EncodedRequest(largest, NAMER).pages
    assert shape.request_credits >= 2 * seats
    assert shape.command_ring_bytes.bit_count() == shape.event_ring_bytes.bit_count() == 1
