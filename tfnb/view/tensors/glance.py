"""A value at a glance, small enough for an edge: a few words and a thumbnail."""

import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from tfnb.view.tensors import slices
from tfnb.view.tensors.axes import Meaning
from tfnb.view.tensors.stats import real_numbers
from tfnb.view.tensors.text import kind_of, plain
from tfnb.view.tensors.value import in_words

DEAD, NOT_FINITE = "all zero or not run", "not finite"
_WIDTH, _HEIGHT, _TILES = 112, 30, 3
_NUMBERS = 4  # so few are written out


class Thumbnail(NamedTuple):
    png: bytes
    width: int
    height: int


class Glance(NamedTuple):
    text: str
    tooltip: str
    alarm: str = ""  # DEAD or NOT_FINITE
    thumbnails: tuple[Thumbnail, ...] = ()


def glance(value: Any, meaning: Meaning = "") -> Glance:
    array, words = plain(value), in_words(value)
    kind, alarm = kind_of(array), ""
    if kind in ("string", "opaque") or not array.size:
        return Glance(*words)
    if kind in ("float", "complex"):
        numbers = real_numbers(array)
        alarm = NOT_FINITE if not np.isfinite(numbers).all() else "" if numbers.any() else DEAD
    if alarm == DEAD or (array.size <= _NUMBERS and array.ndim <= 2):
        return Glance(*words, alarm)
    return Glance(*words, alarm, _thumbnails(array, meaning))


def _thumbnails(array: np.ndarray, meaning: Meaning) -> tuple[Thumbnail, ...]:
    """The picture that the tensor opens as. Of a grid, the tiles that vary most."""
    mode = next(mode for mode in slices.modes(array, meaning) if mode != "table")
    block = slices.block(array, slices.default_roles(array.shape, mode, meaning))
    if mode == "heat" and block.shape[1] == 1:
        block = block.swapaxes(0, 1)
    down, across = (-(-size // 56) for size in block.shape[:2])
    tiles = real_numbers(block[::down, ::across, :3]).astype(np.float64).transpose(3, 0, 1, 2)
    with np.errstate(all="ignore"):
        chosen = sorted(np.argsort(-np.nan_to_num(tiles.std((1, 2, 3)), nan=np.inf))[:_TILES])
    rows, columns = block.shape[:2]
    size = _WIDTH - 24, min(max(3 * rows, 10), _HEIGHT)
    if mode != "heat":
        size = min(max(_HEIGHT * columns // rows, 12), _WIDTH // len(chosen)), _HEIGHT
    colours = slices.colours_for(tiles[chosen])
    if mode == "image" or tiles.shape[3] > 1:
        colours = {"ramp": ((0, 0, 0), (255, 255, 255)), "signed": False}
    return tuple(Thumbnail(_png(_painted(tiles[i], **colours)), *size) for i in chosen)


def _painted(tile: np.ndarray, ramp: Any, signed: bool) -> np.ndarray:
    finite = np.isfinite(tile)
    numbers = np.where(finite, tile, 0) / 2  # so that a range cannot overflow
    low, high = (numbers[finite].min(), numbers[finite].max()) if finite.any() else (0, 0)
    if signed:
        low, high = -(reach := max(-low, high) or 1), reach
    levels = np.broadcast_to((numbers - low) / (high - low or 1), (*tile.shape[:2], 3))
    stops, ramp = np.linspace(0, 1, len(ramp)), np.array(ramp)
    rgb = np.stack([np.interp(levels[..., c], stops, ramp[:, c]) for c in range(3)], -1)
    rgb[~finite.all(axis=2)] = slices.NOT_FINITE[:3]
    return rgb.round().astype(np.uint8)


def _png(rgb: np.ndarray) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", rgb.shape[1], rgb.shape[0], 8, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in rgb))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")
    )
