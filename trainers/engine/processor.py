"""What this processor does quickly."""

import platform
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch


class Processor(NamedTuple):
    prefers_onednn: bool  # on AMD's, MKL, which torch calls for products, makes no use of AVX-512
    has_bfloat16: bool  # as far as Linux tells


@cache
def this_processor() -> Processor:
    cpuinfo = Path("/proc/cpuinfo")
    description = cpuinfo.read_text() if cpuinfo.exists() else platform.processor()
    uses_mkl = "AuthenticAMD" in description and torch.backends.mkl.is_available()
    return Processor(
        uses_mkl and torch.backends.cpu.get_cpu_capability() == "AVX512",
        "avx512_bf16" in description,
    )
