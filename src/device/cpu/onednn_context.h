// What oneDNN's convolutions and matrix products share: their threads, and how they are planned.
#pragma once

#include <omp.h>

#include <csignal>
#include <dnnl.hpp>

#include "core/portable.h"
#include "device/cpu/onednn.h"
#include "device/cpu/parallel_region.h"
#include "device/device.h"

namespace lockstep::cpu {

// Keeps oneDNN to one thread. It takes its thread count from the calling thread, both to plan and
// to run. The program that calls us gets its own setting back.
class SingleThreaded {
 public:
  SingleThreaded() { omp_set_num_threads(1); }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() { omp_set_num_threads(threads_before_); }

 private:
  int threads_before_ = omp_get_max_threads();
};

// oneDNN's matrix kernels move the stack pointer into the heap, where a signal's handler would
// overwrite other blocks. So a thread that runs them holds back all signals but faults.
class HeldSignals {
 public:
  HeldSignals() {
    sigfillset(&held_);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&held_, fault);
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  // Makes OpenMP's workers take none from now on.
  void hold_in_worker() const {
    if (omp_get_thread_num() > 0) pthread_sigmask(SIG_BLOCK, &held_, nullptr);
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

struct OneDnn::Context {
  // Calls `work(part)` for at most as many parts as there are threads, and gives oneDNN one thread
  // for each. Unlike oneDNN's own division, this one holds when a busy machine runs fewer threads.
  // Each call tells the workers of the signals, since another team may have replaced them.
  void run_parts(Index parts, const auto& work) const {
    const HeldSignals signals;
    std::exception_ptr failure;
    // The team keeps its size, since OpenMP would end the threads that a smaller one leaves out.
    parallel_shares(parts > 1 ? threads : 1, [&](int part) {
      if (part >= parts) return;
      const SingleThreaded single_threaded;
      signals.hold_in_worker();
      try {
        work(part);
      } catch (...) {
#pragma omp critical(onednn_failure)
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  int threads = 1;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
};

using Description = dnnl::memory::desc;

inline dnnl::memory::data_type type_of(Precision precision) {
  using Type = dnnl::memory::data_type;
  return precision == Precision::Bf16 ? Type::bf16 : Type::f32;
}

inline Index aligned_bytes_of(const dnnl::memory& memory) {
  return round_up(static_cast<Index>(memory.get_desc().get_size()), kAlignment);
}

// Plans with the best kernel whose name does not start with `avoided`. Version 3 folded the
// operation descriptor into the primitive descriptor.
template <class Primitive, class... Hint>
typename Primitive::primitive_desc describe_primitive(const dnnl::engine& engine,
                                                      const auto& arguments,
                                                      dnnl::primitive_attr attributes = {},
                                                      std::string_view avoided = {},
                                                      const Hint&... hint) {
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto make = [&](const auto&... operation) {
#if DNNL_VERSION_MAJOR >= 3
    typename Primitive::primitive_desc plan(engine, operation..., hint..., attributes);
#else
    const typename Primitive::desc description(operation...);
    typename Primitive::primitive_desc plan(description, attributes, engine, hint...);
#endif
    while (!avoided.empty() && std::string_view(plan.impl_info_str()).starts_with(avoided)) {
      if (!plan.next_impl()) throw dnnl::error(dnnl_unimplemented, "its only kernel is faulty");
    }
    return plan;
  };
  return std::apply(make, arguments);
}

}  // namespace lockstep::cpu
