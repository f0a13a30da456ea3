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
# Kinds of image.
_PTX = 1
_MACHINE_CODE = 2

_ARCH_SPECIFIC_FLAG = 1 << 20  # As in `sm_90a`.
_FAMILY_SPECIFIC_FLAG = 1 << 21  # As in `sm_100f`.
# A container costs a seek for each image. A library's own containers come before those of the
# libraries that it links statically.
_MAX_CONTAINERS = 32
_MAX_IMAGES = 100


def read_kernels(stream: BinaryIO, start: int, size: int) -> Kernels:
    """Return the GPUs that most of a binary's source files were compiled for.

    A few source files are for the newest GPUs alone.
    """
    containers = _read_containers(stream, start, start + size)
    counts = Counter(islice(containers, _MAX_CONTAINERS))
    return max(counts, key=counts.__getitem__, default=Kernels())


def _read_containers(stream: BinaryIO, offset: int, end: int) -> Iterator[Kernels]:
    """Yield the GPUs that each container has code for."""
    while offset + _CONTAINER_HEADER.size <= end:
        stream.seek(offset)
        header = stream.read(_CONTAINER_HEADER.size)
        magic, header_size, images_size = _CONTAINER_HEADER.unpack(header)
        if magic != _MAGIC:
            return
        images_start = offset + header_size
        images_end = images_start + images_size
        yield _read_images(stream, images_start, images_end)
        padding = -images_size % 8
        offset = images_end + padding


def _read_images(stream: BinaryIO, offset: int, end: int) -> Kernels:
    """Return the GPUs that the images of one container are for."""
    found: dict[str, set[Version]] = {field: set() for field in Kernels._fields}
    for _ in range(_MAX_IMAGES):
        if offset >= end:
            break
        stream.seek(offset)
        header = stream.read(_IMAGE_HEADER.size)
        kind, header_size, code_size, sm_number, flags = _IMAGE_HEADER.unpack(header)
        offset += header_size + code_size
        if kind in (_PTX, _MACHINE_CODE):
            found[_classify_image(kind, flags)].add(divmod(sm_number, 10))
    return Kernels(*(tuple(sorted(capabilities)) for capabilities in found.values()))


def _classify_image(kind: int, flags: int) -> str:
    """Return the field of `Kernels` that an image belongs in."""
    if flags & _ARCH_SPECIFIC_FLAG:
        return "exact_ptx" if kind == _PTX else "exact"
    if kind == _MACHINE_CODE:
        return "machine_code"
    return "family_ptx" if flags & _FAMILY_SPECIFIC_FLAG else "ptx"
