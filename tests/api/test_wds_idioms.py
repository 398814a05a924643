"""What webdataset's users commonly write around our stages, on tars without an index."""

import copy
import re

import numpy as np
import pytest
import torch
import webdataset as wds
from torchvision.transforms import v2

import shardfeed as sf
from tests.observe import assert_same_batches
from tests.pipelines.device.simulated_device import SimulatedDevice, simulate
from tests.sources import jpeg, npy, write_tar

FLIP = [sf.Decode("image"), sf.RandomFlip(1)]


@pytest.fixture
def tars(tmp_path):
    """Two shards, each with two classes of four samples."""
    samples = [{f"{n}.jpg": jpeg(n, 16), f"{n}.cls": str(n // 4)} for n in range(16)]
    shards = [{name: data for each in samples[start : start + 8] for name, data in each.items()} for start in (0, 8)]
    return [str(write_tar(tmp_path / f"{number}.tar", members)) for number, members in enumerate(shards)]


@pytest.fixture
def samples(tars):
    return wds.WebDataset(tars, shardshuffle=False)


def staged(samples, stages=FLIP, **options):
    return samples.batched(8, collation_fn=None).compose(sf.wds.stages(stages, **options))


def stream_of(identities):
    return [{"__key__": f"{n:06d}", "jpg": bytes(930), "cls": int(identity)} for n, identity in enumerate(identities)]


@pytest.mark.parametrize(
    ("identities", "buffer"),
    [
        (np.random.default_rng(0).permutation(np.repeat(np.arange(500), 20)), "300kB"),
        (np.random.default_rng(0).permutation(np.repeat(np.arange(500), 20)), "1MB"),
        (np.repeat(np.arange(40), 200), "1MB"),
    ],
    ids=["shuffled", "shuffled, with some batches", "sorted"],
)
def test_group_pk_names_a_buffer_that_gives_k_different_samples(identities, buffer):
    with pytest.raises(sf.ShardfeedError, match="full buffer.*planned") as error:
        list(sf.wds.group_pk(8, 4, buffer=buffer)(stream_of(identities)))
    enough = re.search('buffer="(.*?)"', str(error.value))[1]
    steps = [
        {sample["__key__"] for sample in step} for step in sf.wds.group_pk(8, 4, buffer=enough)(stream_of(identities))
    ]
    assert {len(keys) for keys in steps} == {32} and len(set().union(*steps)) > 0.8 * len(identities)
    assert int(enough.removesuffix("MB")) <= 6


def test_small_identities_are_left_out_and_stop_only_if_they_are_most(caplog):
    stage = sf.wds.group_pk(2, 4, buffer="100kB")
    steps = list(stage(stream_of(np.repeat(np.arange(400), [8, 2] * 200))))
    assert {sample["cls"] % 2 for step in steps for sample in step} == {0} and stage.report.shown > 1500
    assert "unused" in caplog.text
    with pytest.raises(sf.ShardfeedError, match="No buffer mends that: lower p or k"):
        list(sf.wds.group_pk(2, 4)(stream_of(np.repeat(np.arange(400), [4, 2, 2, 2] * 100))))


def test_a_resampled_stream_gives_different_samples_and_no_warning(tars, caplog):
    endless = wds.WebDataset(tars, resampled=True, shardshuffle=False).shuffle(10)
    batches = endless.compose(sf.wds.group_pk(2, 4, buffer="100kB"), sf.wds.stages(FLIP)).with_epoch(30)
    assert [len(set(batch["key"])) for batch in batches] == [8] * 30 and "unused" not in caplog.text


@pytest.mark.parametrize("persistent", [False, True])
def test_the_epoch_advances_in_all_workers(samples, persistent):
    def add_epoch(batch, random):
        return batch | {"epoch": [batch.epoch]}

    batches = copy.deepcopy(staged(samples, [sf.Decode(), add_epoch]))
    loader = wds.WebLoader(
        batches, batch_size=None, num_workers=2, persistent_workers=persistent, multiprocessing_context="fork"
    )
    assert next(iter(loader))["epoch"] == 0  # the other worker may not have begun
    for epoch in (1, 2):
        torch.manual_seed(0)  # as some trainers do
        assert [int(batch["epoch"]) for batch in loader] == [epoch, epoch]


@pytest.mark.parametrize("before", [lambda s: s, lambda s: s.decode("pil").rename(image="jpg", label="cls")])
def test_cls_is_the_label(samples, before):
    first, _ = staged(before(samples), [sf.Decode("image"), sf.MixUp(4, p=0)])
    assert first["label"].tolist() == [[1, 0, 0, 0]] * 4 + [[0, 1, 0, 0]] * 4
    assert next(iter(staged(before(samples), sf.deit_recipe(4, size=8))))["label"].shape == (8, 4)


def test_mixing_without_a_label_says_how_to_add_one(samples):
    unlabelled, stages = samples.rename(image="jpg", keep=False), sf.deit_recipe(4, size=8)
    with pytest.raises(sf.ShardfeedError, match=r'\.map\(lambda sample: sample \| \{"cls"'):
        list(staged(unlabelled, stages))
    assert len(list(staged(unlabelled.map(lambda sample: sample | {"cls": 1}), stages))) == 2


@pytest.mark.parametrize("flip", [sf.RandomFlip(1), sf.Map(v2.RandomHorizontalFlip(1))])
def test_boxes_are_moved_only_once_their_form_is_declared(flip):
    def boxes(*stages, **options):
        sample = {"__key__": "0", "jpg": jpeg(0, 100), "boxes.npy": npy(np.float32([[10, 10, 30, 40]]))}
        return next(sf.wds.stages([sf.Decode(), *stages], **options)([[sample]]))["boxes"][0].tolist()

    assert boxes(sf.Normalize()) == [[10, 10, 30, 40]]
    with pytest.raises(sf.ShardfeedError, match='kind={"boxes": "boxes:xyxy"}'):
        boxes(flip)
    assert boxes(flip, kind={"boxes": "boxes:xyxy"}) == [[70, 10, 90, 40]]
    assert boxes(flip, kind={"boxes": "boxes:xywh"}) == [[60, 10, 30, 40]]


@pytest.mark.parametrize("decoder", ["rgb", "torchrgb", "torchrgb8"])
def test_images_may_be_decoded_to_floats_or_tensors(samples, decoder):
    right = list(staged(samples))
    assert_same_batches(list(staged(samples.decode(decoder))), right)
    assert_same_batches(list(staged(samples.decode(decoder).rename(image="jpg;png"))), right)


def test_normalised_tensors_are_only_stacked(samples):
    normalised = samples.decode("torchrgb").map_dict(jpg=lambda image: image * 2 - 1)
    assert next(iter(staged(normalised, [sf.Decode()])))["image"].min() < 0
    with pytest.raises(sf.ShardfeedError, match="after the stages, or into sf.Map"):
        list(staged(normalised))


def test_to_tuple_is_sent_behind_the_stages(samples):
    tuples = samples.to_tuple("jpg", "cls")
    for early in (
        staged(tuples),
        tuples.batched(8).compose(sf.wds.stages(FLIP)),
        tuples.compose(sf.wds.group_pk(2, 2)),
    ):
        with pytest.raises(sf.ShardfeedError, match=r'to_tuple.* after .*to_tuple\("image", "label"\)'):
            list(early)
    images, labels = next(iter(staged(samples).to_tuple("image", "label")))
    assert images.shape == (8, 3, 16, 16) and labels.tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_prefetch_normalises_batches_of_any_form(samples, monkeypatch, device):
    simulate(monkeypatch, SimulatedDevice())
    prefetch = sf.wds.prefetch(device, sf.Normalize(0.5, 0.5))
    right = {
        k: image
        for b in staged(samples, [*FLIP, sf.Normalize(0.5, 0.5)])
        for k, image in zip(b["key"], b["image"], strict=True)
    }
    loader = wds.WebLoader(staged(samples), batch_size=None)
    for batch in loader.unbatched().shuffle(16).batched(4).compose(prefetch):
        assert torch.equal(batch["image"], torch.stack([right[key] for key in batch["key"]]))
    for keys, images in loader.to_tuple("key", "image").unbatched().shuffle(16).batched(4).compose(prefetch):
        assert torch.equal(images, torch.stack([right[key] for key in keys]))
    assert torch.equal(next(iter(loader.map(lambda batch: batch["image"]).compose(prefetch)))[0], right["0"])
    with pytest.raises(sf.ShardfeedError, match="cannot tell which.*torchrgb8"):
        list(samples.decode("rgb8").to_tuple("jpg").batched(4).compose(prefetch))
    [images] = next(iter(samples.decode("torchrgb8").to_tuple("jpg").batched(4).compose(prefetch)))
    assert torch.equal(images[0].flip(-1), right["0"])


@pytest.mark.parametrize("identity", ["person", lambda sample: int(sample["__key__"]) % 2])
def test_the_stages_have_the_identity_that_group_pk_has_grouped_by(samples, identity):
    samples = samples.map(lambda sample: sample | {"person": int(sample["__key__"]) % 2})
    grouped = samples.compose(sf.wds.group_pk(2, 4, identity=identity))
    batch = next(iter(grouped.compose(sf.wds.stages(FLIP))))
    assert batch["identity"].tolist() == [int(key) % 2 for key in batch["key"]]
    assert batch["label"].tolist() == [int(key) // 4 for key in batch["key"]]
    batch = next(iter(grouped.compose(sf.wds.stages(FLIP, identity="cls"))))
    assert torch.equal(batch["identity"], batch["label"])


def test_group_pk_says_how_many_samples_it_has_repeated(caplog):
    stage = sf.wds.group_pk(8, 4)
    keys = [sample["__key__"] for step in stage(stream_of(np.repeat(np.arange(40), 5))) for sample in step]
    assert (len(keys), len(set(keys)), stage.report.repeats) == (320, 200, 120)
    assert "read 200 samples and delivered 320, of which 120 are repeats" in caplog.text


@pytest.mark.parametrize("form", [npy, np.asarray, torch.from_numpy])
@pytest.mark.parametrize("buffer", ["1MB", "24kB"])
def test_latents_are_bucketed_by_their_shapes(form, buffer):
    shapes = [(4, 8, 8), (4, 6, 10), (4, 10, 6), (2, 8, 8)]
    latents = [np.full(shapes[n % 4], n, np.float32) for n in range(30)]
    name = "latent" if form is torch.from_numpy else "latent.npy"
    samples = [{"__key__": str(n), name: form(latent)} for n, latent in enumerate(latents)]
    lists = sf.wds.bucket(batch_size=4, field="latent", buffer=buffer)(samples)
    batches = list(sf.wds.stages([sf.Decode()])(lists))
    assert sorted(int(key) for batch in batches for key in batch["key"]) == list(range(30))
    for batch in batches:
        assert np.array_equal(batch["latent"], [latents[int(key)] for key in batch["key"]]) and len(batch["key"]) <= 4


def test_bucket_takes_decoded_images_and_refuses_what_has_no_size(samples):
    for decoder in ("pil", "rgb", "torchrgb"):
        lists = samples.decode(decoder).compose(sf.wds.bucket(batch_size=4, shapes=[(8, 8)]))
        assert next(iter(lists.compose(sf.wds.stages([sf.Decode(), sf.Resize()]))))["image"].shape == (4, 3, 8, 8)
    with pytest.raises(sf.ShardfeedError, match="no bucket.*field="):
        list(samples.compose(sf.wds.bucket(batch_size=4, field="cls")))


def test_a_stage_without_a_size_is_named(samples):
    with pytest.raises(sf.ShardfeedError, match="^Resize has no size"):
        list(staged(samples, [sf.Decode(), sf.Resize()]))
