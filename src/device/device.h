// All that a back end provides: memory, streams, events, kernels, and a few library calls.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "device/collective.h"
#include "device/problems.h"
#include "device/stream.h"

namespace lockstep::inline kernels {
struct KernelCall;
}

namespace lockstep::inline device {

struct Fusion;

// Every allocation, and every array that is planned into one, starts at a multiple of this.
inline constexpr Index kAlignment = 256;

// Memory that is freed with its last owner. Its contents start out undefined.
using Buffer = std::shared_ptr<std::byte>;

enum class Memory {
  Device,
  Pinned,  // Host memory that a stream can copy to and from without blocking the host.
};

enum class Priority { Normal, High };

// A device outlives everything that it makes, and is used from one thread at a time.
class Device : public AbstractBase {
 public:
  // "CPU, 2 threads, AVX2", "GPU 1, NVIDIA H100".
  virtual std::string description() const = 0;
  virtual bool is_gpu() const = 0;
  // Opens the same device again, for another thread. Each can use the memory of the other. Any
  // thread may call this at any time.
  virtual std::unique_ptr<Device> reopen() const = 0;

  // Whether its convolutions and matrix products take arrays of this type.
  virtual bool supports_matmul(DataType type) const { return type == DataType::Float32; }
  // Whether any array of such a 16-bit product may be FP32 instead, as its `wide` says. The routine
  // rounds a wide factor as it reads it, so weights need no 16-bit copy.
  virtual bool supports_mixed_types(DataType /*half*/) const { return false; }
  // Whether a product of so many rows in FP32 or TF32 takes a right factor of this type as it is.
  virtual bool widens_weights(DataType /*half*/, Index /*rows*/) const { return !is_gpu(); }
  // Its matrix products are much slower unless each row of a matrix has a multiple of this many
  // elements.
  virtual Index pitch_multiple(Precision /*precision*/) const { return 1; }
  // The floating-point operations a second of its products at their best, if that is known.
  virtual std::optional<double> peak_flops(Precision /*precision*/) const { return std::nullopt; }
  // How many bytes this process could still allocate.
  virtual Index free_bytes() const { return std::numeric_limits<Index>::max(); }

  // Throws Error if there is not enough memory.
  virtual Buffer allocate(Index bytes, Memory memory) = 0;
  virtual std::unique_ptr<Stream> make_stream(Priority priority) = 0;
  virtual std::unique_ptr<Event> make_event(Timing timing) = 0;
  std::unique_ptr<Event> make_event() { return make_event(Timing::Off); }

  virtual std::unique_ptr<Routine> plan(const KernelCall& call) = 0;
  virtual std::unique_ptr<Routine> plan(const Fusion& fusion) = 0;
  // A convolution or a matrix product takes no empty arrays.
  virtual std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                        const ConvolutionArrays& arrays) = 0;
  virtual std::unique_ptr<Routine> plan(const MatrixProduct& product) = 0;
  // Runs a fusion without reductions on a product's result, which has the fusion's columns and its
  // order. A device may do so block by block, while each is in the cache.
  virtual std::unique_ptr<Routine> plan_epilogue(std::unique_ptr<Routine> product,
                                                 const Fusion& fusion);

  // Whether it has a fused routine for this problem. If not, attention is composed of other ops.
  virtual bool supports_attention(const AttentionProblem& /*problem*/) { return false; }
  // Whether that routine takes key ranges only as a mask.
  virtual bool needs_attention_masks() const { return false; }
  virtual std::unique_ptr<Routine> plan_attention(const AttentionProblem& /*problem*/,
                                                  const AttentionArrays& /*arrays*/) {
    return nullptr;
  }

  // Null if the device only plans.
  virtual std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& /*problem*/) {
    return nullptr;
  }

  // The device's own collective library, or null if it has none. All ranks call this together.
  virtual std::unique_ptr<Transport> connect(const Peers& /*peers*/) { return nullptr; }
};

template <class T>
T* elements(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

}  // namespace lockstep::inline device
