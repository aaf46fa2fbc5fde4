"""A small TIFF of junk that claims a large image is refused before it takes that much memory."""

import struct
import sys
from pathlib import Path

from data_files import DataCase, source
from support import run

SIDE = 16000
LOAD = """import re, sys, lockstep
def peak_kb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak_kb()
for path in sys.argv[1:]:
    try:
        lockstep.Net(path, lockstep.TEST).forward()
    except lockstep.Error as error:
        assert "this TIFF" in str(error), error
        print(peak_kb() - before)
"""


def junk_tiff(count, compression, bits, samples, photometric):
    tags = {256: SIDE, 257: SIDE, 258: bits, 259: compression, 262: photometric}
    tags |= {273: 8, 277: samples, 278: SIDE, 279: count}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = struct.pack("<4sI", b"II*", 8 + count) + b"\x55" * count
    return start + struct.pack("<H", len(tags)) + entries + bytes(4)


class TiffMemoryTest(DataCase):
    def test_junk_takes_little_memory(self):
        files = {
            "zstd": junk_tiff(50000, 50000, 16, 3, 2),
            "ycbcr": junk_tiff(50000, 50000, 8, 3, 6),
            "fax": junk_tiff(2100, 4, 1, 1, 0),
        }
        for name, contents in files.items():
            Path(f"{name}.tif").write_bytes(contents)
            Path(f"{name}.txt").write_text(f"{name}.tif 0\n")
            Path(name).write_text(source("ImageData", name, "x y", "new_height: 8 new_width: 8"))
        growths = run(sys.executable, "-c", LOAD, *files).stdout.split()
        self.assertEqual(len(growths), len(files))
        self.assertLess(int(growths[-1]) * 1024, SIDE * SIDE)
