import pytest

from hostless.frontends.metrics.ledger import Ledger, totals
from hostless.frontends.metrics.observer import Observer
from hostless.frontends.metrics.series import series_key
from hostless.frontends.workers.board import Board


def memory(size=1024):
    return memoryview(bytearray(size))


def test_rows_are_added_up_whatever_order_each_writer_made_them_in():
    first, second = memory(), memory()
    one, other = Ledger(first), Ledger(second)
    one.row(("a", 'é"\n'), 2)[1] = 3
    one.row(("b",))[0] = 5
    other.row(("b",))[0] = 7
    other.row(("a", 'é"\n'), 2)[0] = 1
    assert totals([first, second, memory()]) == {("a", 'é"\n'): [1, 3], ("b",): [12]}


def test_a_writer_that_dies_at_any_byte_of_an_entry_costs_its_successor_nothing():
    whole = memory()
    ledger = Ledger(whole)
    ledger.row(("kept",))[0] = 4
    before = bytes(whole)
    ledger.row(("a long name that was being written",), 3)
    changed = [at for at in range(len(whole)) if whole[at] != before[at]]
    for cut in changed:
        for left in (bytes(whole[:cut]) + before[cut:], before[: cut + 1] + whole[cut + 1 :]):
            left = memoryview(bytearray(left))
            assert totals([left]) == {("kept",): [4]}
            successor = Ledger(left)
            successor.row(("kept",))[0] += 1
            successor.row(("new",))[0] += 1
            assert totals([left]) == {("kept",): [5], ("new",): [1]}


@pytest.mark.parametrize("width", [1, 40])
def test_a_full_ledger_warns_once_and_keeps_what_it_has(caplog, width):
    ledger = Ledger(shared := memory())
    for number in range(100):
        ledger.row((str(number),), width)[0] += number
    found = totals([shared])
    assert 1 < len(found) < 100
    assert all(row[0] == int(name) for (name,), row in found.items())
    assert len(caplog.records) == 1


def test_the_board_has_room_for_as_many_engines_as_the_manual_says(caplog):
    board = Board()
    observer, live = Observer(Ledger(board.kept[0])), Ledger(board.live[0])
    for port in range(1024):
        observer.series(key := series_key("0123abcd", f"gpu-node-0001.cluster.example:{port}"))
        live.row(("rings", key), 5)
    assert not caplog.records
