"""Decompresses bzip2 on all cores, while it is still arriving.

The format is a run of independent blocks, each with its own checksum, that start at any bit. Each
is cut out, wrapped as a stream of its own, and given to the standard library, which releases the
interpreter's lock. indexed_bzip2 takes about 30% less processor time, but needs the whole file
first, and a C++ compiler on old clusters and new Pythons.
"""

import bz2
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from libshim.store.archives.limits import CHUNK_BYTES, worker_count
from libshim.store.archives.members import open_chunks, read_chunks

_BLOCK_MAGIC = 0x314159265359
_END_OF_STREAM_MAGIC = 0x177245385090
_MAGIC_BITS = 48
_CHECKSUM_BITS = 32
_MAX_BLOCK_BYTES = 2 * 10**6  # Compressed. The format allows 900 kB before compression.
_FIRST_OUTPUT_BYTES = 2 * 10**6  # A block of zeros gives 45 MB, which is left until it is read.

# The five whole bytes that the mark fills, for each bit of the byte before at which it can start.
_SHIFTED_BLOCK_MAGICS = [(_BLOCK_MAGIC << 8 - bit).to_bytes(7, "big")[1:6] for bit in range(8)]

# Shared, so that several archives at once take no more memory than one. Threads start on demand.
_WORKERS = ThreadPoolExecutor(worker_count(), "bzip2")

_StartedBlock = tuple[bytes, bz2.BZ2Decompressor | None]


class _CannotSplit(Exception):
    """The data is damaged, or holds the mark by chance."""


def parallel_bunzip2(read: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """`read` gives the compressed data from its start, and may be called twice."""
    given = 0
    try:
        for output in _decompress_in_parallel(read()):
            given += len(output)
            yield output
    except _CannotSplit:  # The plain way either gets through or says what is wrong.
        with bz2.open(open_chunks(read())) as file:
            for output in read_chunks(file):
                yield output[given:]
                given = max(0, given - len(output))


def _decompress_in_parallel(chunks: Iterable[bytes]) -> Iterator[bytes]:
    queue: deque[Future[_StartedBlock]] = deque()
    ahead = worker_count() + 3
    for block in _split_into_blocks(chunks):
        queue.append(_WORKERS.submit(_start_decompressing_block, *block))
        while queue and (len(queue) > ahead or queue[0].done()):
            yield from _finish_decompressing_block(*queue.popleft().result())
    while queue:
        yield from _finish_decompressing_block(*queue.popleft().result())


def _split_into_blocks(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int, int, bool]]:
    """The bytes around each block, its first bit, the bit after it, and whether it is the last."""
    data, start = b"", 32  # After `BZh9`.
    for chunk in chunks:
        searched = max(0, len(data) - 7)
        data += chunk
        for mark in _find_block_starts(data, searched):
            if mark > start:
                yield data[start // 8 : (mark + 7) // 8], start % 8, mark - start // 8 * 8, False
                start = mark
        passed = min(start // 8, len(data))
        data, start = data[passed:], start - passed * 8
        if len(data) > _MAX_BLOCK_BYTES:
            raise _CannotSplit
    yield data, start, len(data) * 8, True


def _find_block_starts(data: bytes, offset: int) -> list[int]:
    found = []
    for bit, needle in enumerate(_SHIFTED_BLOCK_MAGICS):
        at = offset
        while (at := data.find(needle, at + 1, -1)) > 0:
            around = int.from_bytes(data[at - 1 : at + 6], "big")
            if _low_bits(around >> 8 - bit, _MAGIC_BITS) == _BLOCK_MAGIC:
                found.append((at - 1) * 8 + bit)
    return sorted(found)


def _start_decompressing_block(data: bytes, start: int, end: int, last: bool) -> _StartedBlock:
    length = end - start
    if length < _MAGIC_BITS + _CHECKSUM_BITS:
        raise _CannotSplit
    bits = _low_bits(int.from_bytes(data, "big") >> len(data) * 8 - end, length)
    checksum = _low_bits(bits >> length - _MAGIC_BITS - _CHECKSUM_BITS, _CHECKSUM_BITS)
    # A stream's last block is followed by the end mark, a checksum, padding and perhaps `BZh9`.
    tail = f"{_low_bits(bits, 128):0128b}".find(f"{_END_OF_STREAM_MAGIC:048b}")
    if tail >= 0:
        bits, length = bits >> 128 - tail, length - (128 - tail)
    elif last:
        raise _CannotSplit
    ending = _MAGIC_BITS + _CHECKSUM_BITS + -length % 8
    bits = bits << ending | (_END_OF_STREAM_MAGIC << _CHECKSUM_BITS | checksum) << -length % 8
    stream = bz2.BZ2Decompressor()
    output = _decompress(stream, b"BZh9" + bits.to_bytes((length + ending) // 8, "big"))
    return output, None if stream.eof else stream


def _finish_decompressing_block(
    output: bytes, stream: bz2.BZ2Decompressor | None
) -> Iterator[bytes]:
    yield output
    while stream and not stream.eof:
        yield _decompress(stream, b"", CHUNK_BYTES)


def _decompress(
    stream: bz2.BZ2Decompressor, data: bytes, limit: int = _FIRST_OUTPUT_BYTES
) -> bytes:
    try:
        output = stream.decompress(data, limit)
    except OSError:
        raise _CannotSplit from None
    if not (output or stream.eof):
        raise _CannotSplit
    return output


def _low_bits(number: int, bits: int) -> int:
    return number & (1 << bits) - 1
