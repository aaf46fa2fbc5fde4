"""Reads the machine code (SASS) of the kernels that `simulate-gpu --count` names."""

import os
import re
import shutil
import site
import subprocess
from dataclasses import dataclass
from pathlib import Path

# pip puts NVIDIA's programs beside its libraries. cuobjdump runs the nvdisasm of its PATH.
PIP_FOLDERS = [found for top in site.getsitepackages() for found in Path(top).glob("nvidia/*/bin")]
PATH = os.pathsep.join([*map(str, PIP_FOLDERS), os.environ["PATH"]])
HAS_TOOLS = all(shutil.which(tool, path=PATH) for tool in ("cuobjdump", "nvdisasm", "c++filt"))


def run(*command):
    environment = {**os.environ, "PATH": PATH}
    return subprocess.check_output(command, env=environment, text=True, stderr=subprocess.PIPE)


@dataclass
class Instruction:
    address: int
    opcode: str  # With its modifiers: "LDG.E.128".
    operands: str

    def registers(self):
        return [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]


class MachineCode:
    def __init__(self, listing):
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([A-Z][\w.]*)(.*?);", listing)
        self.instructions = [Instruction(int(address, 16), *rest) for address, *rest in lines]

    def has(self, pattern):
        return any(re.match(pattern, step.opcode) for step in self.instructions)

    def spills(self):
        return self.has(r"(LDL|STL)\b")

    def converts_fp16(self):
        """In a step in BF16, only a kernel that tests its types has code for FP16."""
        return self.has(r"HADD2\.F32|F2FP?\.(F32\.)?F16\b")

    def looped(self):
        """The instructions that a branch goes back over, unlike a thread's one-time loads."""
        branches = [step for step in self.instructions if step.opcode.startswith("BRA")]
        loops = [range(int(step.operands.split()[-1], 16), step.address + 1) for step in branches]
        return [step for step in self.instructions if any(step.address in loop for loop in loops)]

    def wide_loads_in_flight(self):
        """The most 16-byte loads that a loop starts with no branch or use of one between them."""
        most = 0
        pending = []  # The registers that each load will fill, the oldest load first.
        for step in self.looped():
            if re.match("BRA|BRX|BAR|CALL|RET", step.opcode):
                pending = []
            while any(filled.intersection(step.registers()) for filled in pending):
                del pending[0]
            if step.opcode.startswith("LDG") and ".128" in step.opcode:
                first = step.registers()[0]
                pending.append(set(range(first, first + 4)))
                most = max(most, len(pending))
        return most


def generated_kernel(name, cache):
    """A counted run caches each kernel's cubin, after its PTX."""
    (entry,) = cache.glob(f"kernels/{name}.*")
    contents = entry.read_bytes()
    cubin = cache / "kernel.cubin"
    cubin.write_bytes(contents[contents.index(b"\x7fELF") :])
    return MachineCode(run("cuobjdump", "-sass", cubin))


def compiled_kernel(name, module):
    """Returns the code for an H100, which is empty if the module has none."""
    symbols = sorted(set(re.findall(r"ENTRY\s+(\S+)", run("cuobjdump", "-symbols", module))))
    for symbol, full_name in zip(symbols, run("c++filt", *symbols).splitlines(), strict=True):
        if re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", full_name).startswith(f"{name}("):
            return MachineCode(run("cuobjdump", "-sass", "-arch", "sm_90", "-fun", symbol, module))
    raise LookupError(f"{module} has no kernel {name}")
