from array import array

import pytest

from hostless.kvfabric.block_names import NAME_BYTES, BlockNames
from hostless.nic.cluster_key import ClusterKey
from hostless.nic.fingerprint import IDENTITY_FIELDS, Fingerprint

FIELDS = dict.fromkeys(IDENTITY_FIELDS, "x")


def names(tokens=range(48), tenant="", key="key", **fields):
    namer = BlockNames(ClusterKey(key), Fingerprint(**FIELDS | fields))
    joined = namer.blocks(namer.tenant(tenant), array("I", tokens))
    return [joined[at : at + NAME_BYTES] for at in range(0, len(joined), NAME_BYTES)]


def test_only_full_blocks_have_names_and_a_prefix_keeps_its_own():
    assert len(names()) == 3
    assert names(range(47)) == names()[:2]
    assert names([]) == names(range(15)) == []


def test_a_name_covers_all_that_comes_before_it():
    changed = names([*range(16), 999, *range(17, 48)])
    assert [a == b for a, b in zip(names(), changed, strict=True)] == [True, False, False]


@pytest.mark.parametrize("field", ["key", "tenant", *FIELDS])
def test_every_name_depends_on(field):
    assert not set(names()) & set(names(**{field: "other"}))


def test_no_two_inputs_run_together():
    inputs = [
        {"kv_layout": "ab", "tenant": "c"},
        {"kv_layout": "a", "tenant": "bc"},
        {"kv_layout": "abc", "tenant": ""},
        {"weights": "xx", "quantisation": ""},
        {"weights": "", "quantisation": "xx"},
        *({"tenant": tenant} for tenant in ["", "\0", "a", "salt:a", "\ud83d", "\ufffd", "?"]),
    ]
    assert len({names(**each)[0] for each in inputs}) == len(inputs)
