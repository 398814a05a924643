"""LMDB beyond the conformance cases."""

import os
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given, strategies as st

import shardfeed as sf
from shardfeed.converters.sources import pickles
from tests.observe import by_source_key, shardfeed
from tests.sources import encoded, jpeg, picture, pillow_pixels, write_lmdb


def converted(folder, items, **options):
    sf.convert(write_lmdb(folder / "db", items), folder / "out", workers=0, **options)
    return by_source_key(folder / "out")


def resolutions(count=3, sides=(8, 16, 32)):
    images = {f"{side}-{n:05d}": jpeg(n, side) for n in range(count) for side in sides}
    return images | {"length": b"%d" % count}


def test_resolutions_picks_some_and_lists_those_present(tmp_path):
    samples = converted(tmp_path, resolutions(), resolutions=[8, 32])
    assert samples["2"].keys() == {"r8.jpg", "r32.jpg", "json"} and samples["2"]["r32.jpg"] == jpeg(2, 32)
    with pytest.raises(sf.ShardfeedError, match="asks for 64, but .* has 8, 16, 32"):
        sf.convert(tmp_path / "db", tmp_path / "other", resolutions=64)


def test_indices_may_outgrow_their_padding(tmp_path):
    items = {f"8-{n:05d}": jpeg(n, 8) for n in (99_999, 100_000, 7)} | {"length": b"3"}
    converted(tmp_path, items)
    assert sf.Dataset(tmp_path / "out").index.sort_by("key")["source_key"].to_pylist() == ["7", "99999", "100000"]


def test_a_sample_that_lacks_a_resolution_is_damage(tmp_path):
    items = resolutions()
    del items["16-00001"]
    with pytest.raises(sf.ShardfeedError, match="1: it has no r16"):
        converted(tmp_path, items)


def test_sr3_has_three_fields(tmp_path):
    forms = {"lr_8": 8, "hr_32": 32, "sr_8_32": 32}
    items = {f"{form}_{n:05d}": encoded(picture(n, side), "PNG") for n in (3, 10) for form, side in forms.items()}
    sample = converted(tmp_path, items | {"length": b"2"})["00010"]
    assert [sample[f"{name}.png"] for name in ("lr", "hr", "sr")] == [items[f"{form}_00010"] for form in forms]


def test_a_raw_datum_is_bgr_planes(tmp_path):
    pixels = picture(0, 5, 4)
    datum = b"\x08\x03\x10\x04\x18\x05\x22\x3c" + pixels[..., ::-1].transpose(2, 0, 1).tobytes() + b"\x28\x09"
    sample = converted(tmp_path, {"00000000": datum})["00000000"]
    assert np.array_equal(pillow_pixels(sample["png"]), pixels) and sample["json"]["identity"] == 9


@pytest.mark.parametrize("protocol", [0, 2, 3, 5, "msgpack"])
def test_folder2lmdb_in_every_serialisation(tmp_path, protocol):
    dumps = msgpack.packb if protocol == "msgpack" else lambda value: pickle.dumps(value, protocol)
    labels = [7, 300, 70_000] if protocol == "msgpack" else [7, np.int64(300), np.array([70_000])]
    items = {str(n): dumps(([jpeg(n)] if n else jpeg(n), label)) for n, label in enumerate(labels)}
    samples = converted(tmp_path, items | {"__len__": dumps(3), "__keys__": dumps([b"0", b"1", b"2"])})
    assert [(s["jpg"], s["json"]["identity"]) for s in map(samples.get, "012")] == [
        (jpeg(0), 7),
        (jpeg(1), 300),
        (jpeg(2), 70_000),
    ]


def test_a_pickle_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    items = {str(n): pickle.dumps((jpeg(n), Maker() if n == 3 else n)) for n in range(4)}
    with pytest.raises(sf.ShardfeedError, match="3: .*mkdir"):
        converted(tmp_path, items | {"__len__": pickle.dumps(4)})
    assert not (tmp_path / "made").exists()


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | st.text()


@given(
    st.recursive(PLAIN, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=9),
    st.integers(2, 5),
)
def test_plain_pickles_load_as_pickle_loads_them(value, protocol):
    assert pickles.load(pickle.dumps(value, protocol), 64) == value


@given(st.binary(min_size=250, max_size=300), st.integers(-(2**33), 2**33), st.integers(2, 5))
def test_the_short_cut_for_pairs_agrees(image, label, protocol):
    data = pickle.dumps((image, label), protocol)
    pair = pickles.plain_pair(memoryview(data))
    assert pickles.load(data, 64) == [image, label]
    assert bool(pair) == (protocol > 2 and len(image) > 255 and -(2**31) <= label < 2**31)
    assert not pair or (data[pair[0]], pair[1]) == (image, label)


def test_an_unknown_layout_shows_keys_and_format_overrides(tmp_path):
    items = {"alpha": b"one", "beta": b"two", "gamma": jpeg(0)}
    with pytest.raises(sf.ShardfeedError, match="unknown: 'alpha' holds b'one'.*--format"):
        converted(tmp_path, items)
    assert converted(tmp_path, items, format="lmdb-images", on_error="skip").keys() == {"gamma"}


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_an_error_not_a_signal(tmp_path, kept):
    data = write_lmdb(tmp_path / "db", resolutions(40)) / "data.mdb"
    os.truncate(data, 100 + int(data.stat().st_size * kept))
    result = shardfeed("convert", tmp_path / "db", tmp_path / "out", check=False)
    assert result.returncode == 1 and "opy it again" in result.stderr


def test_textzoom_and_further_keys_are_no_damage(convert, tmp_path, caplog):
    items = {"num-samples": b"40", "readme": b"Hello"}
    for n in range(1, 41):
        items |= {f"image_lr-{n:09d}": jpeg(n, 8), f"image_hr-{n:09d}": jpeg(n, 16), f"label-{n:09d}": b"word"}
        items |= {f"wh-{n:09d}": b"16_16", f"imagepath-{n:09d}": b"%d.jpg" % n}
    data = convert(write_lmdb(tmp_path / "in", items))
    sample = by_source_key(tmp_path / "out")["image-000000007"]
    assert (sample["image_lr.jpg"], sample["image_hr.jpg"], sample["txt"]) == (jpeg(7, 8), jpeg(7, 16), b"word")
    assert len(data) == 40 and sample["json"]["imagepath"] == "7.jpg" and "left out: 'readme'" in caplog.text
