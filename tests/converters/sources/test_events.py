"""Event recordings and folders of video frames."""

import io
import os

import numpy as np
import pytest
import webdataset as wds
import zstandard

import shardfeed as sf
from tests.recordings import LABELS, REPRESENTATION, START, frames_of, write_recording
from tests.sources import jpeg, pillow_pixels, write_files


def test_stock_webdataset_reads_the_frames_in_order(recordings_path, recordings):
    shards, found = sorted(map(str, recordings_path.glob("shards/*.tar"))), {}
    for sample in wds.WebDataset(shards, shardshuffle=False).decode():
        frame = np.load(io.BytesIO(zstandard.decompress(sample["events.zst"])))
        found.setdefault(sample["json"]["recording"], []).append(frame)
        assert ("boxes.npy" in sample) == sample["json"]["labelled"]
        assert sample["json"]["timestamp"] == START + sample["json"]["position"] * 50_000
    for number, (count, labelled) in enumerate(LABELS):
        assert np.array_equal(found[f"rec{number}"], frames_of(number, count))
        rows = [row for row in recordings.index.to_pylist() if row["recording"] == f"rec{number}"]
        assert [row["position"] for row in rows if row["labelled"]] == list(labelled)


def test_half_resolution_clamps_then_halves_and_follows_links(tmp_path):
    boxes = [[(-10, 20, 30, 200), (100, 10, 60, 10), (300, 0, 5, 5)]]
    original = write_recording(tmp_path / "original", 0, 3, [1], half=True, boxes=boxes)
    copy = write_recording(
        tmp_path / "in/val/copy", 0, 3, [1], boxes=boxes, frames=np.zeros((3, 20, 96, 128), np.uint8)
    )
    name = f"{REPRESENTATION}/event_representations_ds2_nearest.h5"
    (copy / name).symlink_to(original / name)
    sf.convert(tmp_path / "in", tmp_path / "half", half_resolution=True)
    sf.convert(tmp_path / "in", tmp_path / "full")

    half, full = sf.Dataset(tmp_path / "half"), sf.Dataset(tmp_path / "full")
    assert half.index["split"].to_pylist() == ["val"] * 3 and np.array_equal(half[1]["events"], frames_of(0, 3)[1])
    assert half[1]["boxes"].tolist() == [[0, 10, 10, 37, 0, 0.75, 0.75], [50, 5, 13, 5, 0, 0.75, 0.75]]
    assert full[1]["boxes"][:, :4].tolist() == [[0, 20, 20, 75], [100, 10, 27, 10]]


def test_other_types_are_stored_whole_and_load_as_float32(tmp_path):
    frames = np.random.default_rng(0).integers(-300, 300, (2, 4, 8, 8), np.int16)
    sf.convert(write_recording(tmp_path / "rec", 0, 2, [], frames=frames), tmp_path / "out")
    found = sf.Dataset(tmp_path / "out")[1]["events"].numpy()
    assert found.dtype == np.float32 and np.array_equal(found, frames[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rec: os.truncate(rec / REPRESENTATION / "event_representations.h5", 3000), "HDF5 file is cut"),
        (lambda rec: (rec / "labels_v2/labels.npz").write_bytes(b"PK\3\4"), "labels.npz cannot be read"),
        (lambda rec: (rec / "labels_v2/labels.npz").unlink(), "labels.npz: there is no such file"),
        (lambda rec: np.save(rec / REPRESENTATION / "objframe_idx_2_repr_idx.npy", [9]), "do not fit"),
        (lambda rec: (rec / "event_representations_v2").rename(rec / "other"), "no such file"),
    ],
)
def test_a_damaged_recording_is_named(tmp_path, spoil, message):
    write_recording(tmp_path / "in/good", 0, 5, [2])
    spoil(write_recording(tmp_path / "in/bad", 1, 5, [2]))
    with pytest.raises(sf.ShardfeedError, match=f"bad: .*{message}"):
        sf.convert(tmp_path / "in", tmp_path / "out")
    assert sf.convert(tmp_path / "in", tmp_path / "out", on_error="skip").samples == 5


def test_several_representations_need_a_choice(tmp_path):
    folder = write_recording(tmp_path / "rec", 0, 2, [1])
    (folder / "event_representations_v2/other").symlink_to(folder / REPRESENTATION)
    with pytest.raises(sf.ShardfeedError, match="'other', 'stacked.*--representation"):
        sf.convert(folder, tmp_path / "out")
    assert sf.convert(folder, tmp_path / "out", representation="other").samples == 2


def test_video_frames_play_in_numeric_order_and_never_over_a_gap(tmp_path):
    files = {f"{clip}/f{n}.jpg": jpeg(n, 16) for clip in ("run/a", "walk/b") for n in range(1, 12)}
    write_files(tmp_path / "in", files | {"walk/b/f6.jpg": b"junk"})
    sf.convert(tmp_path / "in", tmp_path / "out", format="frames", on_error="skip")
    played = []
    for batch in sf.Loader(sf.Dataset(tmp_path / "out"), sf.LaneSampler(1, 4, train=False), workers=0):
        if batch["is_first"][0]:
            played.append((batch["recording"][0], int(batch["label"][0, 0]), []))
        for image, frame in zip(batch["image"][0], batch["frame"][0].tolist(), strict=True):
            assert np.array_equal(image.permute(1, 2, 0), pillow_pixels(jpeg(frame + 1, 16)) * (frame >= 0))
            played[-1][2].extend([frame] * (frame >= 0))
    assert played == [("run/a", 0, [*range(11)]), ("walk/b", 1, [*range(5)]), ("walk/b", 1, [*range(6, 11)])]
