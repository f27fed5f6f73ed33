"""Write 8-bit PNG files."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _INDEXED, _RGBA = 0, 2, 3, 6
_COLOUR_TYPES = {1: _GREY, 3: _RGB, 4: _RGBA}


def encode_pngs(images: NDArray[np.uint8], palette: bytes = b"") -> list[bytes]:
    """Encode a stack of shape (count, height, width, channels).

    With a ``palette`` of RGB triples the one channel indexes it, and index 0 is transparent.
    """
    count, height, width, channels = images.shape
    colour_type = _INDEXED if palette else _COLOUR_TYPES[channels]
    head = _SIGNATURE + _chunk(
        b"IHDR", struct.pack(">2I5B", width, height, 8, colour_type, 0, 0, 0)
    )
    if palette:
        head += _chunk(b"PLTE", palette) + _chunk(b"tRNS", b"\0")
    tail = _chunk(b"IEND", b"")

    lines = np.zeros((count, height, 1 + width * channels), np.uint8)  # each opens with filter 0
    lines[:, :, 1:] = images.reshape(count, height, width * channels)
    return [head + _chunk(b"IDAT", _deflate(image.tobytes())) + tail for image in lines]


def _deflate(data: bytes) -> bytes:
    # Run lengths suit pixels: about as small as a search for matches, and far quicker on noise.
    compressor = zlib.compressobj(1, wbits=9, strategy=zlib.Z_RLE)
    return compressor.compress(data) + compressor.flush()


def _chunk(kind: bytes, data: bytes) -> bytes:
    body = kind + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
