import msgspec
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


@pytest.mark.parametrize(("vocab_size", "mask_slots"), [(320, 512), (49_152, 253), (151_936, 82)])
def test_mask_slots_keep_a_slot_within_one_page_of_a_gpu(vocab_size, mask_slots):
    shape = SlotShape.for_engine(seats=256, logit_rows=256, max_length=1, vocab_size=vocab_size)
    assert (shape.mask_slots, shape.mask_bytes) == (mask_slots, vocab_size // 8)
    assert shape.slot_bytes <= 2 * 2**20


def test_a_shape_passes_to_and_from_a_release_without_masks():
    earlier = msgspec.defstruct(
        "Earlier", [(name, int) for name in SlotShape.__struct_fields__[:4]]
    )
    sizes = {"seats": 4, "logit_rows": 4, "max_length": 1}
    sent = msgspec.msgpack.encode(SlotShape.for_engine(**sizes, vocab_size=320))
    returned = msgspec.msgpack.encode(msgspec.msgpack.decode(sent, type=earlier))
    assert msgspec.msgpack.decode(returned, type=SlotShape) == SlotShape.for_engine(**sizes)
