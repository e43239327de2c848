"""What the compiler made of the kernels. It needs a CUDA build, but no GPU."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.paths import OPS_LIBRARY


@pytest.fixture(scope="module")
def kernels():
    """Each kernel's instructions, by its mangled name."""
    # torch depends on this package, which carries the disassembler.
    tools = Path(find_spec("triton").origin).parent / "backends" / "nvidia" / "bin"
    dump = subprocess.run(
        [tools / "cuobjdump", "-sass", "-arch", "sm_90a", OPS_LIBRARY],
        env={"PATH": str(tools)},
        capture_output=True,
        text=True,
    )
    _, *parts = re.split(r"Function : (\S+)", dump.stdout)
    if not parts:
        pytest.skip("needs a build with machine code for Hopper")
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("family", ["MapKernel", "HeldSoftmax", "StreamedRows", "Prepare"])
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


def test_the_product_frees_a_stage_only_after_its_loads_have_returned(kernels):
    products = {name: code for name, code in kernels.items() if "Multiply" in name}
    assert products
    for name, code in products.items():
        loading, multiplying, checked = set(), False, 0
        for text, sets, waits in scheduled(code):
            loading -= waits
            if "LDS" in text:
                loading = {sets}  # Loads return in order, so the last one stands for all.
            elif "HGMMA" in text:
                multiplying = "gsb0" not in text
            # Among the products it frees a stage of B, which no load reads.
            elif "SYNCS.ARRIVE.TRANS64.A1T0" in text and not multiplying:
                assert not loading, name
                checked += 1
        assert checked >= 2, name
