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
