import contextlib
import gc
import io
import os
import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import shardfeed as sf
from shardfeed.pipelines.device import graphs
from shardfeed.pipelines.device.accelerator import Cuda
from shardfeed.pipelines.device.uploader import Uploader
from shardfeed.pipelines.workers.mapping import Mapping, mapping_at
from shardfeed.shards.system.status import anonymous_file
from tests.observe import assert_same_batches
from tests.pipelines.device.simulated_device import SimulatedDevice, simulate

# Whether copies run at once, and how many steps the trainer's stream falls behind.
SCHEDULES = {"slow copies": (False, 1), "slow trainer": (True, 12), "both slow": (False, 12), "in step": (True, 1)}
SAMPLER = sf.ShuffleSampler(16, batches=12)  # 110 kB of images a step, so that they travel in a slot


@pytest.fixture(scope="module")
def expected(faces):
    return list(sf.Loader(faces, SAMPLER, workers=0))


def trainer_saw_the_right_values(batches, device, lag, expected):
    images, labels = [], []
    for number, batch in enumerate(batches, start=1):
        device.read_later(batch["image"], images)
        device.read_later(batch["label"], labels)
        time.sleep(0.01)  # for the worker to fill whatever slot it is given
        if number % lag == 0:
            device.trainer.finish()
    pairs = zip(images, labels, expected, strict=True)
    return all(torch.equal(one, batch["image"]) and torch.equal(other, batch["label"]) for one, other, batch in pairs)


@pytest.mark.parametrize("way", ["pinned slots", "staging", "to"])
def test_batches_are_right_however_the_streams_lag(faces, expected, monkeypatch, way):
    for eager, lag in SCHEDULES.values():
        device = simulate(monkeypatch, SimulatedDevice(eager, can_pin=way != "staging"))
        with sf.Loader(faces, SAMPLER, workers=1, device="cpu" if way == "to" else "cuda") as loader:
            batches = (batch.to("cuda") for batch in loader) if way == "to" else loader
            assert trainer_saw_the_right_values(batches, device, lag, expected)
        images = [(source, by_trainer) for source, size, by_trainer in device.uploads if size > 1 << 16]
        assert images == [("slot" if way == "pinned slots" else "staging", False)] * 12
        assert len(device.uploads) == 2 * 12


@pytest.mark.parametrize(
    ("dropped", "schedule"),
    [("trainer_wait", "slow copies"), ("host_wait", "both slow"), ("hand_over", "slow trainer")],
)
def test_the_simulation_notices_each_dropped_safeguard(faces, expected, monkeypatch, dropped, schedule):
    eager, lag = SCHEDULES[schedule]
    device = simulate(monkeypatch, SimulatedDevice(eager))
    setattr(device, dropped, lambda argument: None)
    with sf.Loader(faces, SAMPLER, workers=1, device="cuda") as loader:
        assert not trainer_saw_the_right_values(loader, device, lag, expected)


def test_a_slot_that_is_reused_before_its_copy_has_ended_is_noticed(faces, expected, monkeypatch):
    device = simulate(monkeypatch, SimulatedDevice(eager_copies=False))
    monkeypatch.setattr("shardfeed.pipelines.workers.shared_memory.Slot.lent", False)
    with sf.Loader(faces, SAMPLER, workers=1, device="cuda") as loader:
        assert not trainer_saw_the_right_values(loader, device, 12, expected)


def test_slots_are_unpinned_before_they_are_unmapped_and_after_the_last_copy(faces, expected, monkeypatch):
    device, found = simulate(monkeypatch, SimulatedDevice(eager_copies=False)), []
    for batch in sf.Loader(faces, SAMPLER, workers=1, device="cuda"):
        assert device.registered
        device.read_later(batch["image"], found)
        break
    gc.collect()
    assert not device.registered and device.side.done == len(device.side.work)
    device.trainer.finish()
    assert torch.equal(found[0], expected[0]["image"])


def test_it_copies_one_ahead_and_holds_an_error_back_until_its_turn(monkeypatch):
    taken = []

    def failing():
        for number in range(3):
            taken.append(number)
            yield {"label": torch.tensor([number])}
        raise sf.ShardfeedError("the fourth")

    simulate(monkeypatch, SimulatedDevice())
    batches = sf.wds.prefetch("cuda")(failing())
    assert [(int(next(batches)["label"][0]), len(taken)) for _ in range(3)] == [(0, 2), (1, 3), (2, 3)]
    with pytest.raises(sf.ShardfeedError, match="the fourth"):
        next(batches)


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_loader_for_a_device_normalises_there_to_the_same_bits(faces, monkeypatch, dtype, memory_format):
    stages = [sf.Decode(), sf.RandomFlip(), sf.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25), dtype=dtype)]
    expected, device = list(sf.Loader(faces, SAMPLER, stages, workers=0)), simulate(monkeypatch, SimulatedDevice())
    for where in ("cpu", "cuda"):
        loader = sf.Loader(faces, SAMPLER, stages, workers=0, device=where, memory_format=memory_format)
        found = [(batch, loader.state_dict()["step"]) for batch in loader]
        assert_same_batches([batch for batch, _ in found], expected)
        assert all(batch["image"].is_contiguous(memory_format=memory_format) for batch, _ in found)
        assert [step for _, step in found] == list(range(1, 13))
    assert max(size for _, size, _ in device.uploads) == 16 * 48 * 48 * 3


def test_all_boxes_of_a_step_go_up_in_one_copy_and_can_be_saved(recordings, monkeypatch):
    sampler, stages = sf.LaneSampler(4, 8), sf.event_recipe(fields="boxes")
    expected, device = list(sf.Loader(recordings, sampler, stages, workers=0)), simulate(monkeypatch, SimulatedDevice())
    found = list(sf.Loader(recordings, sampler, stages, workers=1, device="cuda"))
    assert_same_batches(found, expected)
    assert len(device.uploads) == len(found)
    torch.save(dict(found[0]), io.BytesIO())


SHAPES = st.lists(st.sampled_from([0, 1, 1, 2, 3, 40]), max_size=4)
TYPES = st.sampled_from([torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float32])


@given(st.lists(st.tuples(SHAPES, TYPES, st.sampled_from(["plain", "strided", "channels last"])), max_size=5))
def test_any_tensors_arrive_as_they_are(described):
    tensors = []
    for shape, dtype, layout in described:
        both = torch.randint(100, (*shape, 2), generator=torch.Generator().manual_seed(0)).to(dtype)
        tensor = both[..., 1] if layout == "strided" else both[..., 0].clone()
        tensors.append(tensor.movedim(-1, -3) if layout == "channels last" and len(shape) > 2 else tensor)
    uploader = Uploader(SimulatedDevice())
    assert_same_batches([dict(enumerate(uploader.start(tensors).tensors))], [dict(enumerate(tensors))])


def test_the_side_stream_is_entered_and_left_only_on_its_own_device(monkeypatch):
    calls = []

    def noting(name):
        @contextlib.contextmanager
        def context(argument):
            calls.append(f"enter {name} {argument}")
            yield
            calls.append(f"leave {name}")

        return context

    monkeypatch.setattr(torch.cuda, "Stream", lambda device: f"of {device}")
    monkeypatch.setattr(torch.cuda, "cudart", lambda: None)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, noting(name))
    with Cuda(3).side_stream():
        pass
    assert calls == ["enter device cuda:3", "enter stream of cuda:3", "leave stream", "leave device"]


@pytest.mark.parametrize("non_blocking", [False, True])
def test_to_has_read_the_batch_when_it_returns_and_waits_unless_told_not_to(faces, expected, monkeypatch, non_blocking):
    device = simulate(monkeypatch, SimulatedDevice(eager_copies=False))
    with sf.Loader(faces, SAMPLER, workers=1) as loader:
        for batch, right in zip(loader, expected, strict=True):
            moved = batch.to("cuda", non_blocking=True) if non_blocking else batch.to("cuda")
            batch["image"].zero_()
            assert (device.side.done < len(device.side.work)) == non_blocking
            device.trainer.finish()
            assert torch.equal(moved["image"], right["image"])


def test_memory_that_the_user_can_reach_is_never_pinned(faces, monkeypatch):
    """From pageable memory, the user's own non_blocking copy has read its source when it returns."""
    device = simulate(monkeypatch, SimulatedDevice())
    with sf.Loader(faces, SAMPLER, workers=1) as loader:
        assert len([batch.to("cuda", non_blocking=True) for batch in loader]) == 12
        assert len(list(sf.wds.prefetch("cuda")(loader))) == 12
        assert device.uploads and not device.registered


@pytest.mark.parametrize(
    "arguments",
    [
        ("meta",),
        (torch.float16,),
        ("cpu", torch.float64, False, True),
        (torch.float32, False, True),
        (torch.zeros(1).half(),),
    ],
)
def test_to_takes_what_a_tensors_takes(arguments):
    tensor = torch.zeros(2, 3)
    found, right = sf.Batch(x=tensor).to(*arguments)["x"], tensor.to(*arguments)
    assert (found.dtype, found.device, found is tensor) == (right.dtype, right.device, right is tensor)


def test_a_memory_format_applies_to_the_tensors_that_can_have_it():
    batch = sf.Batch(
        image=torch.zeros(2, 3, 4, 5, dtype=torch.uint8), label=torch.zeros(2, 7), clip=torch.zeros(2, 2, 3, 4, 5)
    )
    moved = batch.to("cpu", memory_format=torch.channels_last)
    assert moved["image"].is_contiguous(memory_format=torch.channels_last)
    assert moved["label"] is batch["label"] and moved["clip"] is batch["clip"]


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_arrays_inside_dicts_and_tuples_become_tensors_and_move(faces, monkeypatch, where):
    def add_targets(batch, random):
        batch["targets"] = [{"boxes": np.full((n, 4), n, "f4"), "name": "a"} for n in range(len(batch["key"]))]
        batch["extra"] = {"pair": (np.arange(3), [None, np.ones(2)])}
        return batch

    device = simulate(monkeypatch, SimulatedDevice())
    batch = next(iter(sf.Loader(faces, sf.ShuffleSampler(3), [sf.Decode(), add_targets], workers=1, device=where)))
    assert batch["targets"][2]["boxes"].tolist() == [[2] * 4] * 2 and batch["targets"][2]["name"] == "a"
    assert bool(device._block_of(batch["targets"][2]["boxes"], device._blocks)) == (where == "cuda")
    moved = batch.to("meta")
    assert moved["targets"][1]["boxes"].is_meta and batch["targets"][1]["boxes"].is_cpu
    assert moved["extra"]["pair"][1][1].is_meta and isinstance(moved["extra"]["pair"], tuple)


def test_prefetch_keeps_the_form_of_any_batch():
    pair, one = namedtuple("pair", "x y"), torch.ones(2)
    tensor, nested = sf.wds.prefetch("meta")([one, pair({"patches": [one]}, one)])
    assert tensor.is_meta and tensor.shape == (2,) and nested.x["patches"][0].is_meta and nested.y.is_meta


def test_a_mapping_can_be_looked_up_while_others_are_made():
    def look_up():
        return all(mapping_at(first.address + 64) is first for _ in range(5000))

    descriptor, interval = anonymous_file("slot"), sys.getswitchinterval()
    os.ftruncate(descriptor, 4096)
    first, *others = (Mapping(descriptor, 0) for _ in range(50))
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(look_up)
            while not found.done():
                others[-1] = Mapping(descriptor, 0)
    finally:
        sys.setswitchinterval(interval)
        os.close(descriptor)
    assert found.result()


def test_every_cuda_call_of_the_upload_is_exempt_from_the_trainers_graph_capture(monkeypatch):
    """A capture fails if any thread that is in the default mode, 0, allocates, pins or waits."""
    thread, modes = threading.local(), {}

    def exchange(mode):
        thread.mode, mode.contents.value = mode.contents.value, getattr(thread, "mode", 0)

    def noting(name, result=0):
        def call(*arguments, **options):
            modes.setdefault(name, set()).add(getattr(thread, "mode", 0))
            return result(*arguments) if callable(result) else result

        return call

    event = SimpleNamespace(synchronize=noting("wait"))
    runtime = SimpleNamespace(cudaHostRegister=noting("pin"), cudaHostUnregister=noting("unpin"))
    monkeypatch.setattr(graphs, "_exchange_mode", lambda: exchange)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(record_event=noting("record", event)))
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(Cuda, "pinned", noting("allocate", lambda self, size: torch.empty(size, dtype=torch.uint8)))
    monkeypatch.setattr(Cuda, "copy", noting("copy", lambda self, source: source.clone()))

    uploader, descriptor = Uploader(Cuda(0)), anonymous_file("slot")
    os.ftruncate(descriptor, 1 << 17)
    tensors = [torch.frombuffer(Mapping(descriptor, 0), dtype=torch.uint8), torch.ones(3)]
    os.close(descriptor)
    uploader.after(uploader.start(tensors), noting("normalise", []))
    uploader.drain()
    del tensors
    assert modes == {name: {2} for name in ("pin", "allocate", "copy", "record", "normalise", "wait", "unpin")}
    assert thread.mode == 0
