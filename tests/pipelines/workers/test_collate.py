"""Whichever way each image takes into the batch, it arrives with Pillow's pixels."""

import numpy as np
import pytest
from PIL import Image

import shardfeed as sf
from tests.observe import whole_batch
from tests.sources import encoded, image_set, picture, pillow_pixels

FORMS = [{}, {"progressive": True}, {"mode": "L"}, {"format": "PNG"}, {"subsampling": "4:4:4"}]


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("first_side", [32, 50])
def test_images_of_any_form_and_size_share_a_batch(tmp_path, first_side, is_cached):
    sides = [first_side, *(40 if number % 7 == 0 else 32 for number in range(29))]
    files = [encoded(picture(number, side), **FORMS[number % len(FORMS)]) for number, side in enumerate(sides)]
    sf.convert(image_set(tmp_path / "source", files), tmp_path / "out", workers=0)
    data = sf.Dataset(tmp_path / "out", decoded_cache=tmp_path / "decoded" if is_cached else None)
    resized = [Image.fromarray(pillow_pixels(file)).resize((32, 32), Image.Resampling.BILINEAR) for file in files]
    right = np.stack(resized) / 255
    for _ in range(2):
        batch = whole_batch(data, [sf.Decode(), sf.Resize((32, 32)), sf.RandomFlip(), sf.Normalize(0, 1)])
        found = batch["image"].movedim(1, -1).numpy()
        is_kept, is_mirrored = (np.abs(found - each).max((1, 2, 3)) < 1e-6 for each in (right, right[:, :, ::-1]))
        assert np.all(is_kept != is_mirrored) and 5 < is_mirrored.sum() < 25
