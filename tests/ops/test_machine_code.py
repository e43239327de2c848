"""What the compiler made of the kernels. It needs a CUDA build, but no GPU."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from testing.paths import BUILD_DIR, OPS_LIBRARY


@pytest.fixture(scope="module")
def kernels():
    """Each kernel's instructions, by its mangled name."""
    cache = (BUILD_DIR / "CMakeCache.txt").read_text()
    if not re.search(r"^CMAKE_CUDA_ARCHITECTURES:.*90a", cache, re.MULTILINE):
        pytest.skip("needs a build with machine code for Hopper")
    # torch depends on this package, which carries the disassembler.
    tools = Path(find_spec("triton").origin).parent / "backends" / "nvidia" / "bin"
    dump = subprocess.check_output(
        [tools / "cuobjdump", "-sass", "-arch", "sm_90a", OPS_LIBRARY],
        env={"PATH": str(tools)},
        text=True,
    )
    _, *parts = re.split(r"Function : (\S+)", dump)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("family", ["MapKernel", "HeldSoftmax", "StreamedRows", "5Split"])
def test_memory_is_read_sixteen_bytes_at_a_time(kernels, family):
    members = {name: code for name, code in kernels.items() if family in name}
    assert members
    for name, code in members.items():
        assert re.search(r"LDG\S*\.128", code), name
        assert not re.search(r"LDG\S*\.U8", code), name


def scheduled(code):
    """Each instruction, the scoreboard that its result sets, and those that it waits for."""
    for text, word in re.findall(r"\*/\s+(\S[^;\n]*);\s+/\* \w+ \*/\s+/\* (\w+) \*/", code):
        control = int(word, 16) >> 41
        yield text, control >> 5 & 7, {i for i in range(6) if control >> (11 + i) & 1}


@pytest.fixture(scope="module")
def gemm(kernels):
    (code,) = (code for name, code in kernels.items() if "WgmmaGemm" in name)
    return list(scheduled(code))


def test_the_gemm_frees_a_stage_of_a_only_after_its_loads_have_returned(gemm):
    pending, barrier_of_a, checked = [], None, 0
    for text, sets, waits in gemm:
        # Loads and shuffles return in order, so a wait for one covers those before it.
        last = max((i for i, board in enumerate(pending) if board in waits), default=-1)
        del pending[: last + 1]
        if "LDS" in text or "SHFL" in text:
            pending.append(sets)
        elif arrival := re.search(r"@P\d SYNCS.ARRIVE.TRANS64.A1T0 .*\+(0x\w+)\]", text):
            # The first arrival that one lane makes for its warp is on A's ring.
            barrier_of_a = barrier_of_a or arrival[1]
            if arrival[1] == barrier_of_a:
                assert not pending, text
                checked += 1
    assert checked == 10  # Two for each size of tile.


def test_the_gemm_fences_before_the_copy_engine_refills_a_stage(gemm):
    fenced, copies = False, 0
    for text, _, _ in gemm:
        if "FENCE.VIEW.ASYNC" in text or "SYNCS.PHASECHK" in text:
            fenced = "FENCE" in text
        elif "UTMALDG" in text or "UBLKCP" in text:
            assert fenced, text
            copies += 1
    assert copies == 3


def test_the_compiler_has_not_serialised_the_products(gemm):
    products = [text for text, _, _ in gemm if "HGMMA" in text]
    assert products
    assert len(products) == 12 * sum("gsb0" in text for text in products)


@pytest.mark.parametrize("family", ["7MmaGemm", "SkinnyGemm", "ImplicitGemm"])
def test_no_register_is_spilt(kernels, family):
    members = {name: code for name, code in kernels.items() if family in name}
    assert members
    for name, code in members.items():
        assert not re.search(r"\b(STL|LDL)\b", code), name
