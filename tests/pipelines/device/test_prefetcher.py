import pytest
import torch

import shardfeed as sf
from shardfeed.pipelines.device.prefetcher import Prefetcher
from tests.observe import assert_same_batches
from tests.pipelines.device.simulated_device import SimulatedDevice

NORMALIZE = sf.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
IMAGES = torch.randint(256, (12, 2, 5, 4, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
EXPECTED = [torch.from_numpy(NORMALIZE.write(images.numpy(), torch.empty(images.shape).numpy())) for images in IMAGES]

# Whether copies run at once, and how many steps the trainer's stream falls behind.
SCHEDULES = {"slow copies": (False, 1), "slow trainer": (True, 12), "both slow": (False, 12), "in step": (True, 1)}


def host_batches(count=12):
    for number in range(count):
        batch = sf.Batch(image=IMAGES[number], label=torch.tensor([number, number]), key=["a", "b"])
        batch.kinds["image"] = "image"
        yield batch


def trainer_saw_the_right_values(device, lag):
    images, labels = [], []
    for number, batch in enumerate(Prefetcher(device, NORMALIZE)(host_batches()), start=1):
        device.read_later(batch["image"], images)
        device.read_later(batch["label"], labels)
        if number % lag == 0:
            device.trainer.finish()
    return torch.equal(torch.stack(images), torch.stack(EXPECTED)) and [int(x[0]) for x in labels] == list(range(12))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_batches_are_right_however_the_streams_lag(schedule):
    eager, lag = SCHEDULES[schedule]
    device = SimulatedDevice(eager)
    assert trainer_saw_the_right_values(device, lag)
    assert device.pinned_count == 3 * 3  # images, labels and constants, in each of three stagings


@pytest.mark.parametrize(
    ("dropped", "schedule"),
    [("trainer_wait", "slow copies"), ("host_wait", "both slow"), ("hand_over", "slow trainer")],
)
def test_the_simulation_notices_each_dropped_safeguard(dropped, schedule):
    eager, lag = SCHEDULES[schedule]
    device = SimulatedDevice(eager)
    setattr(device, dropped, lambda argument: None)
    assert not trainer_saw_the_right_values(device, lag)


def test_it_copies_one_ahead_and_holds_an_error_back_until_its_turn():
    taken = []

    def failing():
        for batch in host_batches(3):
            taken.append(batch)
            yield batch
        raise sf.ShardfeedError("the fourth")

    batches = Prefetcher(SimulatedDevice(True), None)(failing())
    assert [(int(next(batches)["label"][0]), len(taken)) for _ in range(3)] == [(0, 2), (1, 3), (2, 3)]
    with pytest.raises(sf.ShardfeedError, match="the fourth"):
        next(batches)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_loader_for_a_device_normalises_there_and_counts_delivered_batches(faces, monkeypatch, dtype):
    stages = [sf.Decode(), sf.RandomFlip(), sf.Normalize(0.5, 0.5, dtype=dtype)]
    expected = list(sf.Loader(faces, sf.SequentialSampler(32), stages, workers=0))
    device, uploaded = SimulatedDevice(True), set()
    pin = Prefetcher._pin
    monkeypatch.setattr(Prefetcher, "_pin", lambda *a: uploaded.add((a[1].ndim, a[1].dtype)) or pin(*a))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("shardfeed.pipelines.device.delivery.Cuda", lambda _: device)
    loader = sf.Loader(faces, sf.SequentialSampler(32), stages, workers=1, device="cuda")
    found = [(batch.map_tensors(torch.clone), loader.state_dict()["step"]) for batch in loader]
    assert_same_batches([batch for batch, _ in found], expected)
    assert [step for _, step in found] == list(range(1, len(loader) + 1))
    assert (4, torch.uint8) in uploaded and (4, torch.float32) not in uploaded


@pytest.mark.gpu
@pytest.mark.parametrize("slow", ["nothing", "trainer", "copies"])
def test_cuda_batches_equal_the_cpus(faces, slow):
    stages, sampler = sf.face_recipe(augment=True, size=256), sf.ShuffleSampler(32, batches=20)
    expected, found = list(sf.Loader(faces, sampler, stages, workers=0)), []
    loader = sf.Loader(faces, sampler, stages, workers=2, device="cuda")
    for batch in loader:
        assert batch["image"].is_cuda and batch["image"].is_contiguous(memory_format=torch.channels_last)
        if slow == "trainer":
            torch.cuda._sleep(10**8)
        elif slow == "copies":
            loader._delivery._prefetcher._accelerator.enqueue(lambda: torch.cuda._sleep(10**8))
        found.append(batch.map_tensors(torch.clone))
    assert_same_batches([batch.cpu() for batch in found], expected)
