import select
from contextlib import closing

import pytest

from hostless.gpu_runtime.cuda.loops import SchedulerMemory, buckets
from hostless.gpu_runtime.cuda.loops.counting_client import LONGEST_REQUEST, CountingClient
from hostless.gpu_runtime.cuda.loops.graphs import one_block
from hostless.gpu_runtime.cuda.loops.running import DeviceFailedError
from hostless.gpu_runtime.cuda.loops.start import LoopBuilder
from hostless.gpu_runtime.cuda.loops.trial import counting_config
from hostless.gpu_runtime.cuda.ring_memory import RingMemory
from hostless.gpu_runtime.engine_memory import EngineMemory
from hostless.gpu_runtime.options import DEFAULT_FRONTENDS, LOOPS
from hostless.ringbuf.slot_shape import SlotShape
from support.processes import PATIENCE, wait_until

pytestmark = pytest.mark.slow

SHAPE = SlotShape.for_engine(seats=1, logit_rows=1, max_length=LONGEST_REQUEST)
FOREVER_NS = 2**62


@pytest.fixture
def memory():
    with closing(EngineMemory(SHAPE, DEFAULT_FRONTENDS)) as made:
        yield made


def start(kind, gpu, memory, model=lambda builder, scheduler: [], **options):
    scheduler = SchedulerMemory(gpu, counting_config(SHAPE, 1))
    builder = LoopBuilder(kind, gpu, scheduler)
    steps = dict.fromkeys(buckets(scheduler.config), model(builder, scheduler))
    return closing(builder.start(RingMemory(gpu, memory, None).addresses, steps, **options))


def failure_of_a_request(memory, loop):
    client = CountingClient(memory, SHAPE, loop, PATIENCE)
    with closing(client), pytest.raises(DeviceFailedError) as caught:
        client.run(steps=3, streams=1)
    return caught.value.cause


def has_fault(loop):
    return bool(select.select([loop.fault], [], [], 0)[0])


@pytest.mark.parametrize("kind", LOOPS)
def test_an_idle_loop_keeps_its_heartbeat_going_and_stops_when_told(kind, gpu, memory):
    with start(kind, gpu, memory) as loop:
        wait_until(lambda: (status := memory.read_status()) and status.heartbeat > 200)
        assert not has_fault(loop)
        memory.stop()
        assert loop.wait(PATIENCE)
        assert loop.has_stopped
        assert memory.read_status().draining
    gpu.close()
    assert loop.figures().steps == 0


@pytest.mark.parametrize("kind", LOOPS)
def test_a_fault_in_a_step_is_reported_by_name(kind, gpu, memory):
    def writes_to_nowhere(builder, _):
        return [one_block(builder.kernel("begin_step"), 1, 0)]

    with start(kind, gpu, memory, writes_to_nowhere) as loop:
        assert failure_of_a_request(memory, loop).endswith("CUDA_ERROR_ILLEGAL_ADDRESS")
        assert has_fault(loop)
        assert loop.wait()
        assert not loop.has_stopped


def test_a_step_that_never_ends_is_reported_and_the_gpu_abandoned(gpu, memory):
    def never_ends(builder, scheduler):
        return [one_block(builder.kernel("count_on"), 1, scheduler.address, 0, 0, 0, FOREVER_NS)]

    with start("persistent", gpu, memory, never_ends, step_timeout=0.05) as loop:
        assert failure_of_a_request(memory, loop) == "a step did not end within its time limit"
        assert not loop.wait()
    gpu.close()  # which would wait for the step if it freed anything


def test_a_launch_that_stays_refused_is_given_up_after_a_relaunch(gpu, memory, monkeypatch):
    make_ready = LoopBuilder._make_ready

    def only_the_scheduler_for_the_device(builder, graph, nodes, flags):
        return make_ready(builder, graph, nodes, flags if nodes == 1 else 0)

    monkeypatch.setattr(LoopBuilder, "_make_ready", only_the_scheduler_for_the_device)
    with start("persistent", gpu, memory) as loop:
        assert failure_of_a_request(memory, loop).startswith("the GPU kept refusing to launch")
        assert loop.wait()
        assert (loop.figures().steps, loop.figures().relaunches) == (0, 1)


def test_waiting_for_a_loop_that_goes_on_is_bounded_and_happens_once(gpu, memory):
    with start("graph", gpu, memory) as loop:
        assert not loop.wait(0.01)
        assert not loop.wait(10 * PATIENCE)
        memory.stop()
        wait_until(loop.wait)


def test_the_self_test_notices_a_model_that_does_not_count(gpu, memory):
    with start("persistent", gpu, memory) as loop:
        assert failure_of_a_request(memory, loop).startswith("it sent Token(position=2, id=0")
        memory.stop()


@pytest.mark.parametrize(
    ("kind", "graphs", "nodes"), [("persistent", 5, 9), ("graph", 1, 5), ("host", 3, 7)]
)
def test_the_footprint_counts_every_instance(kind, graphs, nodes, gpu, memory):
    with start(kind, gpu, memory) as loop:
        memory.stop()
        assert (loop.footprint.graphs, loop.footprint.nodes) == (graphs, nodes)
