import os
import threading

import pytest

from hostless.frontends.access.admission import Admission
from hostless.frontends.access.keys import tenant_of
from hostless.frontends.api_error import ApiError
from hostless.frontends.workers.board import Board, shared_memory
from hostless.nic.ticket import LinkDown
from hostless.ringbuf.records import End, Final


def begin(server, **fields):
    return server.send("POST", "/v1/completions", {"prompt": "Hi", **fields})


def test_a_request_whose_choices_do_not_all_fit_is_refused_whole(start_server, eventually):
    server, gate = start_server(max_queued_requests=5), threading.Event()
    server.say(gate, "a</s>")
    waiting = [begin(server, n=2, prompt=["a", "b"])]
    eventually(lambda: len(server.fleet.open) == 2)  # a second choice starts after its first
    for stream in (False, True):
        answer = server.complete(n=2, stream=stream)
        assert (answer.error(429)["code"], answer.headers["Retry-After"]) == ("queue_full", "1")
    waiting.append(begin(server))
    eventually(lambda: len(server.fleet.open) == 3)
    assert server.request("GET", "/health").status == 200
    gate.set()
    assert [len(server.answer(each).json["choices"]) for each in waiting] == [4, 1]


def test_a_request_that_could_never_fit_is_told_so(start_server):
    error = start_server(max_queued_requests=2).complete(n=3).error(400)
    assert "--max-queued-requests" in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_place_comes_back_once_however_its_choice_leaves_the_queue(
    start_server, eventually, stream
):
    server = start_server(max_queued_requests=2)
    fields = {"n": 2, "stream": stream}
    assert server.complete(**fields).status == 200
    assert server.complete(**fields, max_tokens=0).status == 200
    server.say(Final(End.LINK_LOST))
    server.complete(**fields).error(503)
    server.fleet.refusal = LinkDown("It is down.")
    server.complete(**fields).error(503)
    server.fleet.refusal = None
    eventually(lambda: not server.fleet.open)

    server.say("")  # two places are taken again, so none came back twice
    leaving = begin(server, **fields)
    eventually(lambda: server.fleet.open)
    server.complete().error(429)
    leaving.close()
    eventually(lambda: not server.fleet.open)

    server.say("a")  # these two go on running, and are in the queue no more
    running = begin(server, **fields)
    eventually(lambda: len(server.fleet.open) == 2)
    server.say("a</s>")
    eventually(lambda: server.complete(**fields).status == 200)
    running.close()


def test_workers_share_one_bound_and_a_dead_ones_places_come_back():
    fd = shared_memory(2)
    boards = [Board(2, worker, fd) for worker in range(2)]
    os.close(fd)
    first, second = (Admission(4, board) for board in boards)
    first.enter(3)
    second.enter(1)
    with pytest.raises(ApiError, match="4 of --max-queued-requests 4"):
        second.enter(1)
    boards[0].live[0][0] = boards[0].kept[0][0] = 7
    boards[1].forget(0)
    second.enter(3)
    assert (boards[1].live[0][0], boards[1].kept[0][0]) == (0, 7)


@pytest.mark.parametrize(("most", "share"), [(100, 80), (None, 3276)])
def test_one_of_several_keys_leaves_room_for_the_others(most, share):
    fd = shared_memory(2)
    boards = [Board(2, worker, fd) for worker in range(2)]
    os.close(fd)
    first, second = (Admission(most, board, ["a", "b"]) for board in boards)
    flood, other = tenant_of("a"), tenant_of("b")
    for _ in range(share):
        first.enter(1, flood)
    with pytest.raises(ApiError, match="kept for other keys"):
        (second if most else first).enter(1, flood)
    first.enter(10, other)
    first.leave(share, flood)
    first.enter(share // 2, flood)
    boards[1].forget(0)
    restarted = Admission(most, boards[0], ["a", "b"])
    restarted.enter(share, flood)


def test_one_models_queue_takes_no_room_from_another():
    admission = Admission(api_keys=["a", "b"])
    tenant = tenant_of("a")
    admission.enter(20_000, tenant, "large", engines=8)
    admission.enter(1, tenant, "small")
    admission.enter(3000, tenant, "small")
    with pytest.raises(ApiError, match="has 3001 choices waiting"):
        admission.enter(1000, tenant, "small")
