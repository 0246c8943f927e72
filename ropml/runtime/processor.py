"""Library settings that depend on this machine's processors. Imports no numerical library."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

CPU_INFO = Path("/proc/cpuinfo")
AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
MIN_FLOAT16_CAPABILITY = 7.0  # older NVIDIA GPUs have no tensor cores, and float16 is slower there
# TensorFlow and JAX otherwise reserve most of the GPU's memory in every process.
GPU_MEMORY_GROWTH = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class GpuProperties(NamedTuple):
    free_bytes: int
    compute_capability: float


def configure_backends() -> None:
    """Set the variables that TensorFlow and JAX read on start-up, unless the user has set them.

    TensorFlow gives oneDNN a batch of one image in a layout that only its AVX-512 kernels accept.
    Other x86 processors fall back to a reference kernel that is hundreds of times slower, so oneDNN
    is off there, even where TensorFlow would enable it (AVX-VNNI). With AVX-512 it is on, even
    where TensorFlow would not enable it (AMD). On Windows the flags are unknown, so it is off.
    On Arm and macOS, TensorFlow's default applies.
    """
    for name, value in GPU_MEMORY_GROWTH.items():
        os.environ.setdefault(name, value)
    if flags := read_cpu_flags():
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1" if flags >= AVX512 else "0")
    elif sys.platform == "win32":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def read_cpu_flags() -> frozenset[str]:
    """Return the x86 features that oneDNN may use. Empty unless this is Linux on x86."""
    if not CPU_INFO.exists():
        return frozenset()
    with CPU_INFO.open(encoding="utf-8") as lines:
        flags = next((line for line in lines if line.startswith("flags")), "").split()[2:]
    limit = (os.getenv("ONEDNN_MAX_CPU_ISA") or os.getenv("DNNL_MAX_CPU_ISA") or "").upper()
    excluded: tuple[str, ...] = ()
    if limit.startswith(("SSE", "AVX")) and not limit.startswith(("AVX512", "AVX10")):
        excluded = ("avx512", "amx")
    elif limit in ("AVX512_CORE", "AVX512_CORE_VNNI"):
        excluded = ("avx512_bf16", "amx")
    return frozenset(flag for flag in flags if not flag.startswith(excluded))


def has_fast_bfloat16() -> bool:
    """Whether Keras uses TensorFlow, which convolves in bfloat16 with the CPU's instructions."""
    return (
        os.getenv("KERAS_BACKEND", "tensorflow") == "tensorflow"
        and os.getenv("TF_ENABLE_ONEDNN_OPTS") == "1"
        and "avx512_bf16" in read_cpu_flags()
    )


def has_fast_float16() -> bool:
    """Whether the GPU computes faster in float16 than in float32."""
    return query_gpu().compute_capability >= MIN_FLOAT16_CAPABILITY


@cache
def query_gpu() -> GpuProperties:
    """Return the properties of the first visible NVIDIA GPU, with 0 for each that is unknown."""
    device_id = os.getenv("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if device_id in ("", "-1") or not (program := shutil.which("nvidia-smi")):
        return GpuProperties(0, 0.0)
    query = ["--query-gpu=memory.free,compute_cap", "--format=csv,noheader,nounits"]
    output = subprocess.run([program, f"--id={device_id}", *query], capture_output=True).stdout
    mebibytes, _, capability = output.partition(b",")
    return GpuProperties(int(_parse_number(mebibytes) * 2**20), _parse_number(capability))


def _parse_number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:  # an error message, or "[N/A]" on a partitioned GPU
        return 0.0
