import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image, PngImagePlugin

from shardfeed.shards.codecs import image_info, images
from shardfeed.shards.errors import DataError
from tests.sources import encoded, jpeg, picture, pillow_pixels

LIMIT = 10**8
FORMS = {
    "jpg": [("JPEG", "RGB", {}), ("JPEG", "L", {}), ("JPEG", "RGB", {"progressive": True, "subsampling": 0})],
    "png": [("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")] + [("PNG", "P", {"transparency": 3})],
    "webp": [("WEBP", "RGB", {}), ("WEBP", "RGBA", {"lossless": True})],
    "gif": [("GIF", "P", {})],
    "bmp": [("BMP", "RGB", {})],
    "tiff": [("TIFF", "CMYK", {})],
}


@pytest.mark.parametrize(("extension", "form"), [(e, form) for e, forms in FORMS.items() for form in forms], ids=str)
def test_every_form_decodes_to_pillows_rgb(photo, extension, form):
    data = encoded(photo, form[0], form[1], **form[2])
    assert image_info.validate(data, LIMIT)[:3] == (extension, 220, 180)
    assert np.array_equal(images.decode(data), pillow_pixels(data))


def test_cmyk_jpeg_is_within_two_levels_of_pillow(photo):
    data = encoded(Image.frombytes("CMYK", (220, 180), np.dstack([photo, photo[::-1, :, 0]]).tobytes()))
    assert np.abs(images.decode(data).astype(int) - pillow_pixels(data)).max() <= 2


def test_an_orientation_is_reported_and_a_thumbnail_is_ignored(photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(photo, exif=exif, comment=jpeg(0))
    assert image_info.validate(data, LIMIT)[:3] == ("jpg", 220, 180)
    assert images.decode(data).shape == (180, 220, 3) and image_info.validate(data, LIMIT).orientation == 6


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.integers(0, 9), st.sampled_from("<>"), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=2)
)
def test_an_exif_block_gives_pillows_orientation_and_a_damaged_one_no_error(tag, order, damage):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112], exif[0x0131] = order, "A maker", tag, "A program"
    block = bytearray(exif.tobytes())
    assert image_info.validate(encoded(picture(0), exif=bytes(block)), LIMIT).orientation == (tag if 0 < tag < 9 else 1)
    for place, byte in damage:
        block[place % len(block)] = byte
    assert 1 <= image_info.validate(encoded(picture(0), exif=bytes(block)), LIMIT).orientation <= 8


def test_sixteen_bit_grey_is_scaled_not_clipped():
    data = encoded(np.array([[0, 0x1234, 0xFFFF]], np.uint16), "PNG")
    assert images.decode(data)[0, :, 1].tolist() == [0, 0x12, 0xFF]


def test_stray_bytes_between_markers_are_tolerated():
    data = jpeg(1)[:20] + b"ab" + jpeg(1)[20:]
    assert image_info.validate(data, LIMIT)[:3] == ("jpg", 48, 48)
    assert np.array_equal(images.decode(data), pillow_pixels(jpeg(1)))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"plain text",
        jpeg(1)[:800],
        jpeg(1)[:800] + b"\xff\xd9",
        jpeg(1)[:800] + bytes(4000),
        encoded(picture(1), "PNG")[:900],
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n%%EndComments\nshowpage\n",
    ],
    ids=["empty", "text", "cut", "cut, with an end marker", "zeroed", "cut PNG", "a PostScript program"],
)
def test_unsound_data_is_refused(data):
    with pytest.raises(DataError):
        image_info.validate(data, LIMIT)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_too_many_pixels_are_refused_with_the_flag(format):
    with pytest.raises(DataError, match="48×48 pixels.*--max-pixels"):
        image_info.validate(encoded(picture(1), format), 48 * 48 - 1)


def test_large_png_text_is_read_and_pillows_limits_are_put_back():
    text, before = PngImagePlugin.PngInfo(), (PngImagePlugin.MAX_TEXT_CHUNK, Image.MAX_IMAGE_PIXELS)
    text.add_text("workflow", "x" * 5_000_000, zip=True)
    assert np.array_equal(images.decode(encoded(picture(1), "PNG", pnginfo=text)), picture(1))
    assert before == (PngImagePlugin.MAX_TEXT_CHUNK, Image.MAX_IMAGE_PIXELS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP"])
def test_what_validates_decodes_at_the_stated_size(format):
    random, sound, accepted = np.random.default_rng(0), encoded(picture(2), format), 0
    for number in range(150):
        data = bytearray(sound)
        for at in random.integers(0, 700, number % 4):
            data[at % len(data)] = random.integers(256)
        try:
            info = image_info.validate(bytes(data), 10**6)
        except DataError:
            assert data != sound
            continue
        accepted += 1
        assert images.decode(bytes(data)).shape == (info.height, info.width, 3)
    assert 38 <= accepted < 150  # a quarter is unchanged
