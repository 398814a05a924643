"""An optional JPEG decoder in C, on libjpeg-turbo: it decodes parts of images, and has a faster Huffman stage.
It declines all but ordinary, sound files, and gives the bits that simplejpeg and Pillow give."""

from typing import Any

from shardfeed.shards.codecs.compiled import extension

compiled: Any = extension(f"{__name__}._jpeg")
