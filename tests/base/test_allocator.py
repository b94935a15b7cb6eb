import platform
import subprocess
import sys

import pytest

# glibc maps a large block apart from the heap. Once it is freed, blocks of its size
# come from the heap. Any call of mallopt ends that adjustment for good.
PROGRAM = """
import ctypes, sys, tempfile

class Info(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]

libc = ctypes.CDLL(None)
libc.mallinfo2.restype, libc.malloc.restype = Info, ctypes.c_void_p

def is_mapped(size):
    before = libc.mallinfo2().field3
    block = libc.malloc(size)
    mapped = libc.mallinfo2().field3 > before
    libc.free(ctypes.c_void_p(block))
    return mapped

exec(sys.argv[1])
libc.malloc_trim(0)
print(is_mapped(31 << 20), is_mapped(31 << 20))
"""
CALLS = """
import bfm2
from tests.toy import toy_windows
windows = toy_windows(4)
with tempfile.TemporaryDirectory() as out:
    model = bfm2.pretrain(windows, out, model="splitunet-tiny", steps=1, device="cpu")
bfm2.embed(model, windows), bfm2.sample(model, 1, steps=1)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="is about glibc")
@pytest.mark.slow
def test_the_users_allocator_is_left_as_it_was(monkeypatch):
    for name in ("MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)

    def after(code):
        return subprocess.check_output([sys.executable, "-c", PROGRAM, code]).split()

    assert after(CALLS) == after("") != after("libc.mallopt(-3, 32 << 20)")
