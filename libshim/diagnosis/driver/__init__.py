"""The NVIDIA driver and the GPUs: what they are, and whether a build can run on them."""

from libshim.diagnosis.driver.hardware import hardware_findings, needs_jit_compilation
from libshim.diagnosis.driver.model import CUDA, Driver, HardwareOverrides
from libshim.diagnosis.driver.probe import probe_driver

__all__ = [
    "CUDA",
    "Driver",
    "HardwareOverrides",
    "hardware_findings",
    "needs_jit_compilation",
    "probe_driver",
]
