#!/usr/bin/env python3
"""usage: plant_faults.py [BUILD_DIR [NAME...]]

Plants each of these faults in the CUDA back end, rebuilds, and requires that a test on the
simulated GPU fails. It edits the checkout's sources, and puts them back.
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

CUDA = Path(__file__).resolve().parents[1] / "src/device/cuda"

# The name, the file, the text and what replaces it, and the CTest entry that must fail.
FAULTS = [
    ("kernel_without_last_barrier", "block.h",
     "  __syncthreads();  // The next call posts to the same places.\n", "", "gpu_back_end"),
    ("kernel_assumes_alignment", "../../kernels/lanes.h",
     "% sizeof(Elements) == 0", "% sizeof(Element) == 0", "gpu_back_end"),
    ("kernel_workspace_too_small", "kernel_routine.cuh",
     "return groups * parts * columns *", "return groups * (parts / 2) * columns *",
     "gpu_back_end"),
    ("fused_kernel_without_barrier", "fusion/thread.cuh",
     "runs[i / N][i % N];\n    __syncthreads();\n", "runs[i / N][i % N];\n", "gpu_unit"),
    ("cublas_addend_always_read", "matrix_products.cpp",
     "product.accumulates ? 1 : 0;", "product.accumulates ? 1 : 1e-30F;", "gpu_unit"),
    ("cublas_promised_alignment", "product_parts.h",
     "product.batch > 1 ? elements", "product.batch > 1 << 30 ? elements", "gpu_unit"),
    ("cudnn_on_default_stream", "cudnn_library.cpp",
     "cudnnSetStream(handle_, select(stream))",
     "cudnnSetStream(handle_, (select(stream), nullptr))", "gpu_unit"),
    ("cudnn_attention_not_causal", "attention_graph.cpp",
     "set_causal_mask(problem.causal)", "set_causal_mask(false)", "gpu_unit"),
    ("nccl_sums_doubles_as_floats", "nccl_transport.cpp",
     "return ncclDouble", "return ncclFloat", "gpu_ranks"),
    ("nccl_unordered_communicators", "nccl_communicators.cpp",
     "std::strtol(setting, nullptr, 0) != 0;", "std::strtol(setting, nullptr, 0) >= 0;",
     "gpu_ranks_one_communicator"),
    ("stream_ignores_events", "cuda_streams.cpp",
     "void wait(Event& event) override {\n",
     "void wait(Event& event) override {\n    if (!is_capturing(*this)) return;\n", "gpu_unit"),
    ("stream_keeps_current_gpu", "cuda_streams.cpp",
     "  cudaStream_t select() const {\n    gpu_.select();\n", "  cudaStream_t select() const {\n",
     "gpu_back_end"),
    ("capture_in_global_mode", "capture.cpp",
     "cudaStreamCaptureModeThreadLocal", "cudaStreamCaptureModeGlobal", "gpu_back_end"),
    ("capture_with_events_of_watchdog", "nccl_communicators.cpp",
     "if (is_capturing(stream)) return;", "", "gpu_ranks"),
]  # fmt: skip


def rebuild(build: str) -> None:
    targets = ["--target", "lockstep_cuda", "cuda_tests"]
    subprocess.run(["cmake", "--build", build, *targets], check=True, stdout=subprocess.DEVNULL)


def first_error(build: str, test: str) -> str | None:
    """Runs a CTest entry and returns its first error, or None if it passes."""
    command = ["ctest", "--test-dir", build, "--output-on-failure", "-R", f"^{test}$"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return None
    found = re.search(r"simulated GPU: .*|error: in .*|AssertionError.*", result.stdout)
    return found[0][:240] if found else "it fails"


def main() -> None:
    build = sys.argv[1] if len(sys.argv) > 1 else "build"
    faults = [fault for fault in FAULTS if not sys.argv[2:] or fault[0] in sys.argv[2:]]
    rebuild(build)
    for test in dict.fromkeys(test for *_, test in faults):
        if error := first_error(build, test):
            sys.exit(f"{test} fails with no fault planted: {error}")
    missed: list[str] = []
    for name, file, old, new, test in faults:
        path = CUDA / file
        original = path.read_text()
        if original.count(old) != 1:
            sys.exit(f"{file} no longer has the text of {name} exactly once. Update {__file__}.")
        try:
            path.write_text(original.replace(old, new))
            rebuild(build)
            error = first_error(build, test)
        finally:
            path.write_text(original)
        print(f"{name}: {test}: {error or 'MISSED'}", flush=True)
        missed += [] if error else [name]
    rebuild(build)
    sys.exit(f"No test caught {', '.join(missed)}." if missed else None)


if __name__ == "__main__":
    main()
