"""The GPUs that a binary has kernels for, from the headers of the containers that nvcc embeds.

There is one container for each source file, and in it one image for each GPU. NVIDIA does not
publish the layout: it is what nvcc writes, from CUDA 10 to 13.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from libshim.model.kernels import Kernels
from libshim.model.versions import Version

FATBIN_SECTION = ".nv_fatbin"

_CONTAINER_HEADER = struct.Struct("<I2xHQ")  # Magic, and the sizes of its header and its images.
_IMAGE_HEADER = struct.Struct("<H2xIQ12xI8xQ")  # Kind, the same two sizes, capability and flags.
_MAGIC = 0xBA55ED50
_PTX, _MACHINE_CODE = 1, 2
_ARCH_SPECIFIC_FLAG, _FAMILY_SPECIFIC_FLAG = 1 << 20, 1 << 21  # `sm_90a` and `sm_100f`.
# Each costs a seek for each image, and a library's own come before those that it links statically.
_MAX_CONTAINERS, _MAX_IMAGES = 32, 100


def read_kernels(stream: BinaryIO, start: int, size: int) -> Kernels:
    """What most of its source files were compiled for. A few are for the newest GPUs alone."""
    counts = Counter(islice(_read_containers(stream, start, start + size), _MAX_CONTAINERS))
    return max(counts, key=counts.__getitem__, default=Kernels())


def _read_containers(stream: BinaryIO, at: int, end: int) -> Iterator[Kernels]:
    while at + _CONTAINER_HEADER.size <= end:
        stream.seek(at)
        magic, header, size = _CONTAINER_HEADER.unpack(stream.read(_CONTAINER_HEADER.size))
        if magic != _MAGIC:
            return
        yield _read_images(stream, at + header, at + header + size)
        at += header + size + -size % 8


def _read_images(stream: BinaryIO, at: int, end: int) -> Kernels:
    machine_code, ptx, exact = set[Version](), set[Version](), set[Version]()
    for _ in range(_MAX_IMAGES):
        if at >= end:
            break
        stream.seek(at)
        kind, header, size, number, flags = _IMAGE_HEADER.unpack(stream.read(_IMAGE_HEADER.size))
        if kind in (_PTX, _MACHINE_CODE):
            is_portable = kind == _PTX and not flags & _FAMILY_SPECIFIC_FLAG
            group = exact if flags & _ARCH_SPECIFIC_FLAG else ptx if is_portable else machine_code
            group.add(divmod(number, 10))
        at += header + size
    return Kernels(tuple(sorted(machine_code)), tuple(sorted(ptx)), tuple(sorted(exact)))
