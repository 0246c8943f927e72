import os
import subprocess
import sys

import pytest

from ropml.runtime import processor

AVX2 = "sse2 avx avx2 fma"
AVX512 = f"{AVX2} avx512f avx512bw avx512dq avx512vl"


@pytest.mark.parametrize(
    ("line", "variables", "expected_onednn", "expected_bfloat16"),
    [
        (f"flags\t\t: {AVX2}", {}, "0", False),
        (f"flags\t\t: {AVX2} avx_vnni", {}, "0", False),  # TensorFlow would enable it
        (f"flags\t\t: {AVX2} avx512f", {}, "0", False),  # Xeon Phi
        (f"flags\t\t: {AVX512}", {}, "1", False),
        (f"flags\t\t: {AVX512} avx512_bf16", {}, "1", True),
        (f"flags\t\t: {AVX512} avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "avx2"}, "0", False),
        (f"flags\t\t: {AVX512} avx512_bf16", {"DNNL_MAX_CPU_ISA": "AVX512_CORE"}, "1", False),
        (f"flags\t\t: {AVX512} avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "0"}, "0", False),
        ("Features\t: fp asimd bf16", {}, None, False),  # Arm
    ],
)
def test_configure_backends_follows_the_cpu_flags(
    line, variables, expected_onednn, expected_bfloat16, tmp_path, monkeypatch
):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    monkeypatch.setattr(processor, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(os, "environ", dict(variables))
    processor.configure_backends()
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected_onednn
    assert processor.has_fast_bfloat16() == expected_bfloat16
    os.environ["KERAS_BACKEND"] = "jax"
    assert not processor.has_fast_bfloat16()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_keras_segmenter_uses_no_reference_kernel_on_avx2():
    script = (
        "from ropml import segmentation, synthetic;"
        "segmentation.Segmenter(use_keras=True)(synthetic.draw_retina(0.5, 0.5, 0).photo)"
    )
    inherited = {name: value for name, value in os.environ.items() if "ONEDNN" not in name}
    variables = inherited | {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert "convolution,ref" not in output


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.parametrize(
    ("visible", "expected"),
    [("0", (81000 * 2**20, 9.0)), ("1,0", (0, 8.0)), ("7", (0, 0)), ("-1", (0, 0)), ("", (0, 0))],
)
def test_query_gpu_describes_the_first_visible_device(visible, expected, tmp_path, monkeypatch):
    cases = "--id=1) echo '[N/A], 8.0';; --id=7) echo No devices;; *) echo '81000, 9.0';;"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {cases} esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert processor.query_gpu.__wrapped__() == expected
