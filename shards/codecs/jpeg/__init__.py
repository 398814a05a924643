"""An optional JPEG decoder in C, on libjpeg-turbo: it decodes parts of images, and has a faster Huffman stage.
It declines all but ordinary, sound files, and gives the bits that simplejpeg and Pillow give."""

try:
    from . import _jpeg as compiled
except ImportError:  # installed without a compiler, or without libjpeg-turbo's headers
    compiled = None  # type: ignore[assignment]

__all__ = ["compiled"]
