"""Sources written by real mxnet and lmdb, against their known answers."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import pytest

import shardfeed as sf
from tests.observe import by_source_key, files_of
from tests.sources import pillow_pixels

CASES = sorted(path.parent for path in (Path(__file__).parents[2] / "data/conformance").glob("*/expected.json"))


def described(sample, stored_as_given):
    images = []
    for extension, data in sample.items():
        if extension not in ("json", "txt") and (
            size := sample["json"]["images"].get(extension.rpartition(".")[0] or "image")
        ):
            digest = hashlib.sha256(data).hexdigest()
            digest = digest if digest in stored_as_given else hashlib.sha256(pillow_pixels(data)).hexdigest()
            images.append((size["width"], size["height"], digest))
    return *(str(sample["json"].get(name)) for name in ("source_key", "identity", "text")), *sorted(images)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, tmp_path):
    expected, before = json.loads((case / "expected.json").read_text()), files_of(case)
    inputs = [case / path for path in expected["inputs"]]
    source = inputs[0] if len(inputs) == 1 else dict(zip(["lr", "hr"], inputs, strict=True))
    if expected["outcome"] == "error":
        with pytest.raises(sf.ShardfeedError) as caught:
            sf.convert(source, tmp_path)
        assert [damage.key for damage in caught.value.damage] == [bad["key"] for bad in expected["bad"]]
        assert not (tmp_path / "manifest.json").exists()
    sf.convert(source, tmp_path, on_error="skip" if expected["outcome"] == "error" else "fail")

    wanted = [
        (
            *(str(sample.get(name)) for name in ("key", "identity", "text")),
            *sorted((i["width"], i["height"], i.get("sha256") or i["pixels_sha256"]) for i in sample["images"]),
        )
        for sample in expected["samples"]
    ]
    digests = {image.get("sha256") for sample in expected["samples"] for image in sample["images"]}
    samples = by_source_key(tmp_path)
    assert Counter(described(sample, digests) for sample in samples.values()) == Counter(wanted)
    assert all(samples[s["key"]]["json"].get("labels") == s.get("labels") for s in expected["samples"])
    assert files_of(case) == before
    assert len(list(sf.Dataset(tmp_path))) == len(wanted)
