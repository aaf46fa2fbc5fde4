#include "device/cuda/memory.h"

#include <algorithm>

#include "core/error.h"
#include "core/portable.h"

namespace lockstep::cuda {
namespace {

[[noreturn]] void fail_for_lack_of(Memory memory, const Gpu& gpu, Index bytes) {
  cudaGetLastError();  // The caller may go on with less.
  const Index mebibytes = divide_up(bytes, 1 << 20);
  if (memory == Memory::Pinned) {
    fail("this machine cannot pin {} MiB of memory. Use a smaller batch.", mebibytes);
  }
  fail(
      "GPU {} cannot provide {} MiB of memory: {} MiB are free. Use a smaller batch with a larger "
      "iter_size, or see with nvidia-smi what else is using the GPU.",
      gpu.id(), mebibytes, free_bytes() >> 20);
}

}  // namespace

Buffer allocate(const Gpu& gpu, Index bytes, Memory memory) {
  gpu.select();
  const bool pinned = memory == Memory::Pinned;
  const Index size = std::max<Index>(bytes, 1);
  void* address = nullptr;
  const BlockingScope wait(WaitReason::Device, "");
  const cudaError_t status = pinned ? cudaMallocHost(&address, size) : cudaMalloc(&address, size);
  if (status == cudaErrorMemoryAllocation) fail_for_lack_of(memory, gpu, bytes);
  check(status, "allocate memory");
  return {static_cast<std::byte*>(address), [&gpu, pinned](std::byte* allocation) {
            gpu.select();
            const BlockingScope for_all_work(WaitReason::Device, "");
            pinned ? cudaFreeHost(allocation) : cudaFree(allocation);
          }};
}

Index free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the free memory");
  return static_cast<Index>(free);
}

}  // namespace lockstep::cuda
