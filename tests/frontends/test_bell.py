import asyncio

import pytest

from hostless.frontends.bell import Bell


async def rung_twice(stand_in):
    bell = Bell()
    bell.stand_in = stand_in
    waiter = bell.next_ring()
    bell.ring()
    bell.ring()
    await asyncio.sleep(0)
    return waiter


@pytest.mark.parametrize("suffices", [True, False])
def test_a_stand_in_answers_a_turn_once_and_the_task_wakes_only_if_needed(suffices):
    calls = []
    waiter = asyncio.run(rung_twice(lambda: calls.append(1) or suffices))
    assert (len(calls), waiter.done()) == (1, not suffices)


def test_a_stand_ins_failure_reaches_the_task():
    waiter = asyncio.run(rung_twice(lambda: 1 / 0))
    assert isinstance(waiter.exception(), ZeroDivisionError)
