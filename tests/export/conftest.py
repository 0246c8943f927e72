import pytest

from ropml.runtime.processor import read_cpu_flags


@pytest.fixture
def is_avx2():
    """Whether OpenCV uses its AVX2 kernels, whose order of operations the export follows."""
    return {"avx2", "avx512f"} & read_cpu_flags() == {"avx2"}
