"""Decompress bzip2 on all cores, while it is still arriving.

The format is a run of independent blocks, each with its own checksum, that start at any bit. Each
is cut out, wrapped as a stream of its own, and given to the standard library, which releases the
interpreter's lock. indexed_bzip2 takes about 30% less processor time, but needs the whole file
first, and a C++ compiler on old clusters and new Pythons.
"""

import bz2
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from libshim.store.archives.limits import CHUNK_BYTES, worker_count
from libshim.store.archives.members import open_chunks, read_chunks

_BLOCK_MAGIC = 0x314159265359
_END_OF_STREAM_MAGIC = 0x177245385090
_MAGIC_BITS = 48
_CHECKSUM_BITS = 32
_STREAM_HEADER = b"BZh9"
_TAIL_BITS = 128  # Room for the end mark, a checksum, padding and the next stream's header.
_MAX_BLOCK_BYTES = 2 * 10**6  # Compressed. The format allows 900 kB before compression.
_FIRST_OUTPUT_BYTES = 2 * 10**6  # A block of zeros gives 45 MB, which is left until it is read.

# The five whole bytes that the mark fills, for each bit of the byte before at which it can start.
_SHIFTED_BLOCK_MAGICS = [(_BLOCK_MAGIC << (8 - bit)).to_bytes(7, "big")[1:6] for bit in range(8)]

# Shared, so that several archives at once take no more memory than one. Threads start on demand.
_WORKERS = ThreadPoolExecutor(worker_count(), "bzip2")


class _Block(NamedTuple):
    """One compressed block, and where it lies in the bytes around it."""

    data: bytes
    start_bit: int
    end_bit: int  # The first bit after it.
    is_last: bool


class _StartedBlock(NamedTuple):
    """A block's first output, and its decompressor if there is more to come."""

    output: bytes
    decompressor: bz2.BZ2Decompressor | None


class _CannotSplit(Exception):
    """A sign that the data is damaged, or holds a block's mark by chance."""


def parallel_bunzip2(read: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """Yield the decompressed data.

    `read` gives the compressed data from its start, and may be called twice.
    """
    bytes_yielded = 0
    try:
        for output in _decompress_in_parallel(read()):
            bytes_yielded += len(output)
            yield output
    except _CannotSplit:  # The plain way either gets through or says what is wrong.
        to_skip = bytes_yielded
        with bz2.open(open_chunks(read())) as file:
            for output in read_chunks(file):
                yield output[to_skip:]
                to_skip = max(0, to_skip - len(output))


def _decompress_in_parallel(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the output in order, while the workers keep a few blocks ahead."""
    queue: deque[Future[_StartedBlock]] = deque()
    max_ahead = worker_count() + 3
    for block in _split_into_blocks(chunks):
        queue.append(_WORKERS.submit(_start_block, block))
        while queue and (len(queue) > max_ahead or queue[0].done()):
            yield from _finish_block(queue.popleft().result())
    while queue:
        yield from _finish_block(queue.popleft().result())


def _split_into_blocks(chunks: Iterable[bytes]) -> Iterator[_Block]:
    """Yield each block as soon as the start of the next one has arrived."""
    data = b""
    start_bit = len(_STREAM_HEADER) * 8
    for chunk in chunks:
        searched_bytes = max(0, len(data) - 7)
        data += chunk
        for next_start_bit in _find_block_starts(data, searched_bytes):
            if next_start_bit > start_bit:
                first_byte = start_bit // 8
                end_byte = (next_start_bit + 7) // 8
                end_bit = next_start_bit - first_byte * 8
                yield _Block(data[first_byte:end_byte], start_bit % 8, end_bit, is_last=False)
                start_bit = next_start_bit
        used_bytes = min(start_bit // 8, len(data))
        data = data[used_bytes:]
        start_bit -= used_bytes * 8
        if len(data) > _MAX_BLOCK_BYTES:
            raise _CannotSplit
    yield _Block(data, start_bit, len(data) * 8, is_last=True)


def _find_block_starts(data: bytes, offset: int) -> list[int]:
    """Return the bit position of each block's mark, from the byte `offset` onwards."""
    starts = []
    for bit, needle in enumerate(_SHIFTED_BLOCK_MAGICS):
        position = data.find(needle, offset + 1, -1)
        while position > 0:
            around = int.from_bytes(data[position - 1 : position + 6], "big")
            if _low_bits(around >> (8 - bit), _MAGIC_BITS) == _BLOCK_MAGIC:
                starts.append((position - 1) * 8 + bit)
            position = data.find(needle, position + 1, -1)
    return sorted(starts)


def _start_block(block: _Block) -> _StartedBlock:
    """Decompress a block, up to a limit that nearly all blocks stay under."""
    decompressor = bz2.BZ2Decompressor()
    output = _decompress(decompressor, _wrap_as_stream(block), _FIRST_OUTPUT_BYTES)
    return _StartedBlock(output, None if decompressor.eof else decompressor)


def _wrap_as_stream(block: _Block) -> bytes:
    """Return a whole bzip2 stream that holds only this block."""
    length = block.end_bit - block.start_bit
    if length < _MAGIC_BITS + _CHECKSUM_BITS:
        raise _CannotSplit
    bits_after = len(block.data) * 8 - block.end_bit
    bits = _low_bits(int.from_bytes(block.data, "big") >> bits_after, length)
    checksum = _low_bits(bits >> (length - _MAGIC_BITS - _CHECKSUM_BITS), _CHECKSUM_BITS)

    # A stream's last block is followed by the end mark, a checksum, padding and perhaps `BZh9`.
    tail = f"{_low_bits(bits, _TAIL_BITS):0{_TAIL_BITS}b}"
    end_mark = tail.find(f"{_END_OF_STREAM_MAGIC:0{_MAGIC_BITS}b}")
    if end_mark >= 0:
        surplus = _TAIL_BITS - end_mark
        bits >>= surplus
        length -= surplus
    elif block.is_last:
        raise _CannotSplit

    padding = -length % 8
    ending = ((_END_OF_STREAM_MAGIC << _CHECKSUM_BITS) | checksum) << padding
    ending_length = _MAGIC_BITS + _CHECKSUM_BITS + padding
    bits = (bits << ending_length) | ending
    return _STREAM_HEADER + bits.to_bytes((length + ending_length) // 8, "big")


def _finish_block(block: _StartedBlock) -> Iterator[bytes]:
    """Yield all of a started block's output."""
    yield block.output
    while block.decompressor and not block.decompressor.eof:
        yield _decompress(block.decompressor, b"", CHUNK_BYTES)


def _decompress(decompressor: bz2.BZ2Decompressor, data: bytes, limit: int) -> bytes:
    """Return up to `limit` bytes of output, or raise `_CannotSplit` if the block is not whole."""
    try:
        output = decompressor.decompress(data, limit)
    except OSError:
        raise _CannotSplit from None
    if not (output or decompressor.eof):
        raise _CannotSplit
    return output


def _low_bits(number: int, count: int) -> int:
    return number & ((1 << count) - 1)
