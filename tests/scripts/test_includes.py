"""scripts/check_includes.py catches each kind of fault that is planted in a small tree."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_includes.py"
SOUND_TREE = {
    "include/lockstep/shape.h": "#include <vector>",
    "src/core/error.h": '#include "lockstep/shape.h"\n#include <fmt/format.h>',
    "src/device/cuda/gpu.h": '#include <cuda_runtime_api.h>\n#include "core/error.h"',
    "src/device/cuda/gpu.cpp": '#include "device/cuda/gpu.h"',
    "src/formats/blob.h": '#include "proto/blob.pb.h"\n// #include "net/net.h"',
    "src/layers/loss.cpp": 'if (layer.type() == "Softmax") return;',
    "src/solver/config.cpp": 'if (fields_.type() == "AdamW") return;',
    "src/net/net.h": '#include "formats/blob.h"',
    "tools/program.h": '#include "net/net.h"',
}


def check(planted):
    with tempfile.TemporaryDirectory() as root:
        for name, text in {**SOUND_TREE, **planted}.items():
            (file := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)


class Includes(unittest.TestCase):
    def test_a_sound_tree_passes(self):
        result = check({})
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_a_planted_fault_is_named_with_its_line(self):
        for file, line, reason in [
            ("src/graph/ops/a.cpp", '#include "net/net.h"', "src/graph may not include src/net"),
            ("src/core/a.h", "  #  include <net/net.h>", "src/core may not include src/net"),
            ("src/core/a.h", '#include "../net/net.h"', "src/core may not include src/net"),
            ("src/net/a.h", '#include "program.h"', "src/net may not include tools"),
            ("include/lockstep/a.h", '#include "core/error.h"', "may not include src/core"),
            ("include/lockstep/a.h", "#include <mpi.h>", "only the standard library"),
            ("src/runtime/a.h", '#include "proto/net.pb.h"', "Protobuf"),
            ("src/core/a.h", "#include <google/protobuf/message.h>", "Protobuf"),
            ("src/device/a.cpp", "#include <cuda_runtime_api.h>", "CUDA"),
            ("src/kernels/a.h", "#include <cuda_fp16.h>", "CUDA"),
            ("src/distributed/a.cpp", "#include <nccl.h>", "CUDA"),
            ("tools/a.cpp", '#include "device/cuda/gpu.h"', "src/device/cuda stay there"),
            ("tools/a.cpp", 'if (input.config.type() != "Data") return;', "ask traits_of"),
            ("src/net/a.cpp", 'return layer->type() == "Input";', "ask traits_of"),
        ]:
            with self.subTest(file=file, line=line):
                result = check({file: f"#pragma once\n{line}\n"})
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stderr, f"^{file}:2: .*{reason}.*\n$")

    def test_a_new_folder_must_be_given_a_place(self):
        result = check({"src/extras/a.h": ""})
        self.assertEqual(result.returncode, 1)
        self.assertIn("src/extras/a.h: its folder has no place", result.stderr)


if __name__ == "__main__":
    unittest.main()
