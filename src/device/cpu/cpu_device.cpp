#include "device/cpu/cpu_device.h"

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>

#include "core/error.h"
#include "core/resource_limits.h"
#include "device/cpu/block_epilogue.h"
#include "device/cpu/cpu_streams.h"
#include "device/cpu/fusion_routine.h"
#include "device/cpu/method_routine.h"
#include "device/cpu/planner.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/skeletons.h"

namespace lockstep::inline device {
namespace {

const char* instruction_set_name(InstructionSet instructions) {
  if (instructions == InstructionSet::Avx512) return "AVX-512";
  return instructions == InstructionSet::Avx2 ? "AVX2" : "128-bit SIMD";
}

class KernelRoutine final : public HostRoutine {
 public:
  KernelRoutine(const KernelCall& call, cpu::RunShare* run, int threads)
      : call_(call), run_(run), threads_(threads) {
    const auto& [rows, columns, groups] = call.domain;
    if (rows * columns * groups < cpu::kLeastElementsForThreads) threads_ = 1;
  }

  Index workspace_bytes() const override { return threads_ * cpu::kScratchBytesPerShare; }

  void start() override {
    cpu::parallel_region(threads_, [this](cpu::RegionThread thread) {
      run_(call_, {thread, workspace()});
    });
  }

 private:
  KernelCall call_;
  cpu::RunShare* run_;
  int threads_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, InstructionSet instructions)
      : threads_(threads), instructions_(instructions), planner_(threads, instructions) {}

  std::string description() const override {
    return fmt::format("CPU, {}, {}", counted(threads_, "thread"),
                       instruction_set_name(instructions_));
  }

  bool is_gpu() const override { return false; }
  std::unique_ptr<Device> reopen() const override {
    return make_cpu_device(threads_, instructions_);
  }
  bool supports_matmul(DataType /*type*/) const override { return true; }
  bool supports_mixed_types(DataType half) const override { return planner_.widens(half); }

  Index free_bytes() const override { return std::max<Index>(tightest_memory_limit().room(), 0); }

  Buffer allocate(Index bytes, Memory /*memory*/) override {
    constexpr Index kHugePage = 2 << 20;
    const Index alignment = bytes >= kHugePage ? kHugePage : kAlignment;
    const Index rounded = round_up(std::max<Index>(bytes, 1), alignment);
    require_host_memory(rounded);
    void* memory = std::aligned_alloc(alignment, rounded);
    if (memory == nullptr) {
      fail("this machine cannot provide {} MiB of memory. Use a smaller batch or net.",
           bytes >> 20);
    }
    if (alignment == kHugePage) madvise(memory, rounded, MADV_HUGEPAGE);
    return {static_cast<std::byte*>(memory), std::free};
  }

  std::unique_ptr<Stream> make_stream(Priority /*priority*/) override {
    return streams_.make_stream();
  }

  std::unique_ptr<Event> make_event(Timing timing) override { return streams_.make_event(timing); }

  std::unique_ptr<Routine> plan(const KernelCall& call) override {
    cpu::RunShare* const run =
        cpu::with_width(width_of(instructions_),
                        []<int Width>() -> cpu::RunShare* { return cpu::run_share<Width>; });
    return std::make_unique<KernelRoutine>(call, run, threads_);
  }

  std::unique_ptr<Routine> plan(const Fusion& fusion) override {
    return cpu::plan_fusion(fusion, threads_, width_of(instructions_));
  }

  std::unique_ptr<Routine> plan_epilogue(std::unique_ptr<Routine> product,
                                         const Fusion& fusion) override {
    if (dynamic_cast<cpu::BlockProducer*>(product.get()) == nullptr)
      return Device::plan_epilogue(std::move(product), fusion);
    return cpu::plan_epilogue(std::move(product), fusion, threads_, width_of(instructions_));
  }

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    return planner_.plan(problem, arrays, *this);
  }

  std::unique_ptr<Routine> plan(const MatrixProduct& product) override {
    return planner_.plan(product, *this);
  }

  bool supports_attention(const AttentionProblem& problem) override {
    return attention_method(problem) != nullptr;
  }
  std::unique_ptr<Routine> plan_attention(const AttentionProblem& problem,
                                          const AttentionArrays& arrays) override {
    return std::make_unique<AttentionRoutine>(attention_method(problem), problem, arrays, threads_);
  }

  std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) override {
    using CachedRoutine = cpu::MethodRoutine<CachedAttention>;
    CachedRoutine::Method* const method = cpu::with_width(
        width_of(instructions_),
        []<int Width>() -> CachedRoutine::Method* { return cpu::attend_to_cache<Width>; });
    return std::make_unique<CachedRoutine>(method, problem, threads_);
  }

 private:
  using AttentionRoutine = cpu::MethodRoutine<AttentionProblem, AttentionArrays>;

  AttentionRoutine::Method* attention_method(const AttentionProblem& problem) const {
    return cpu::with_width(
        std::min({problem.head_size, problem.keys, Index{width_of(instructions_)}}),
        [&]<int Width>() -> AttentionRoutine::Method* {
          return is_half(storage_of(problem.precision)) ? cpu::attend_widened<Width>
                                                        : cpu::attend<Width>;
        });
  }

  int threads_;
  InstructionSet instructions_;
  cpu::Streams streams_;
  cpu::Planner planner_;
};

}  // namespace

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector sets{InstructionSet::Baseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(InstructionSet::Avx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
      sets.push_back(InstructionSet::Avx512);
    }
  }
#endif
  return sets;
}

std::unique_ptr<Device> make_cpu_device(int threads, InstructionSet instructions) {
  return std::make_unique<CpuDevice>(std::min(threads, omp_get_thread_limit()), instructions);
}

}  // namespace lockstep::inline device
