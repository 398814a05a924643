"""The C loops give the bits that their twins, Pillow and torch give."""

import colorsys
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from shardfeed.kinds.image import Image
from shardfeed.pipelines.device.tensors import as_tensor
from shardfeed.pipelines.pixels import native
from shardfeed.pipelines.pixels.decoder import Decoder, Encoded
from shardfeed.pipelines.pixels.lazy import LazyPictures
from shardfeed.pipelines.pixels.moves import Crop
from shardfeed.shards.codecs import images, jpeg
from tests.sources import encoded, picture, pillow_pixels

needs_jpeg = pytest.mark.skipif(jpeg.compiled is None, reason="built without libjpeg-turbo's headers")


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.fixture(params=["compiled", "twin"], scope="module")
def either(request):
    if request.param == "compiled" and native.compiled is None:
        pytest.skip("built without a compiler, or the CPU has no AVX2")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "twin":
            patch.setattr(native, "compiled", None)
        yield


@pytest.mark.skipif(not os.environ.get("SHARDFEED_REQUIRE_NATIVE"), reason="the extensions are optional here")
def test_the_decoder_was_built():
    assert jpeg.compiled is not None


@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 5), st.integers(0, 15), st.sampled_from([*native.FLOATS]))
def test_floats_are_torchs(either, height, width, channels, misalignment, dtype):
    image = noise(height, width, channels)[:, :: -1 if width % 2 else 1]
    constants = np.random.default_rng(channels).normal(size=(2, channels if height % 2 else 1)).astype(np.float32)
    memory = np.zeros(image.size + 32, native.FLOATS[dtype])
    found = native.scale_and_shift(image, constants, memory[misalignment:][: image.size].reshape(image.shape))
    expected = torch.from_numpy(image * constants[0] + constants[1]).to(getattr(torch, dtype))
    assert torch.equal(as_tensor(found), expected) and as_tensor(memory).count_nonzero() == image.size


@given(st.integers(1, 5), st.integers(1, 40), st.sampled_from([1, 3, 3, 4]), st.integers(0, 1))
def test_mirrored_rows_are_reversed(either, height, width, channels, cropped):
    image = noise(height, width + cropped, channels)[:, cropped:]
    assert np.array_equal(native.mirror(image), image[:, ::-1])


@given(st.integers(1, 70), st.floats(-0.5, 0.5))
def test_hues_turn_as_colorsys_turns_them(either, width, turns):
    def turned(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        return colorsys.hsv_to_rgb((hue + turns) % 1, saturation, value)

    image = noise(2, width, 3) & (0xC3 if width % 2 else 0xFF)  # with many equal channels
    expected = np.apply_along_axis(turned, 2, image.astype(float))
    assert np.abs(native.turn_hue(image, turns) - expected).max() < 0.52


@pytest.mark.skipif(native.compiled is None, reason="there is no C to compare the twin with")
@given(st.integers(1, 70), st.floats(-0.5, 0.5))
def test_hues_turn_alike_in_c_and_in_its_twin(width, turns):
    image = noise(40, width, 3) & (0xC3 if width % 2 else 0xFF)
    found = native.turn_hue(image, turns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "compiled", None)
        assert np.array_equal(found, native.turn_hue(image, turns))


@needs_jpeg
@settings(max_examples=600)
@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["4:4:4", "4:2:2", "4:2:0", "grey"]), st.data())
def test_any_part_of_a_jpeg_has_pillows_pixels(height, width, form, data):
    options = {"mode": "L"} if form == "grey" else {"subsampling": form}
    quality = data.draw(st.sampled_from([3, 50, 90, 100]))
    file = encoded(
        picture(height, width, height) if data.draw(st.booleans()) else noise(height, width, 3),
        quality=quality,
        optimize=width % 2,
        restart_marker_blocks=height % 5 == 0,
        **options,
    )
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    part = Crop(top, left, data.draw(st.integers(1, height - top)), data.draw(st.integers(1, width - left)))
    found = np.empty((part.height, part.width, 3), np.uint8)
    assert jpeg.compiled.decode(file, found, height, width, *part)
    assert np.array_equal(found, part.image(pillow_pixels(file))) and jpeg.compiled.is_sound(file) == bool(height % 5)


@pytest.mark.parametrize("options", [{"progressive": True}, {"mode": "CMYK"}, {"format": "PNG"}, {}])
@pytest.mark.parametrize(
    ("size", "part"), [((48, 48), Crop(5, 9, 20, 30)), ((48, 48), Crop(-4, 30, 20, 30)), ((9, 9), None)]
)
def test_all_else_goes_to_the_other_decoders(options, size, part):
    file = encoded(picture(1), **options)
    whole = images.decode(file)
    lazy = LazyPictures(Image(), Decoder(Encoded("image", Image()), [file], ["key"]), [size])
    lazy.add_moves({0: [part] if part else []})
    assert np.array_equal(next(iter(lazy)), part.image(whole) if part else whole)


@needs_jpeg
def test_what_the_decoder_accepts_of_damaged_files_it_decodes_as_pillow_does():
    random, accepted, found = np.random.default_rng(0), 0, np.empty((48, 48, 3), np.uint8)
    files = [encoded(picture(1), quality=quality, optimize=quality < 90) for quality in (30, 75, 95)]
    for number in range(4000):
        file = bytearray(files[number % 3])
        for place in random.integers(170, len(file), random.integers(1, 4)):
            file[place] = random.integers(256)
        file = bytes(file[: random.integers(len(file))] if number % 10 == 0 else file)
        decoded = jpeg.compiled.decode(file, found, 48, 48, 0, 0, 48, 48)
        if jpeg.compiled.is_sound(file):
            accepted += 1
            assert decoded and np.array_equal(found, pillow_pixels(file))
    assert 100 < accepted < 3000
