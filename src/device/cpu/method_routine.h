// Picks and runs functions that are compiled once for each SIMD width.
#pragma once

#include "device/stream.h"

namespace lockstep::cpu {

// Gives what `pick.operator()<Width>()` does for the widest vectors of at most `span` floats, or
// null if there are none.
template <class Pick>
auto with_width(Index span, Pick pick) -> decltype(pick.template operator()<4>()) {
#ifdef __x86_64__
  if (span >= 16) return pick.template operator()<16>();
  if (span >= 8) return pick.template operator()<8>();
#endif
  return span >= 4 ? pick.template operator()<4>() : nullptr;
}

template <class Problem, class Operands>
class MethodRoutine : public HostRoutine {
 public:
  using Method = Index(const Problem&, const Operands&, int threads, void* workspace);

  MethodRoutine(Method* method, const Problem& problem, const Operands& operands, int threads)
      : method_(method), problem_(problem), operands_(operands), threads_(threads) {}

  Index workspace_bytes() const override { return method_(problem_, operands_, threads_, nullptr); }
  void start() override { method_(problem_, operands_, threads_, workspace()); }

 protected:
  Operands& operands() { return operands_; }

 private:
  Method* method_;
  Problem problem_;
  Operands operands_;
  int threads_;
};

}  // namespace lockstep::cpu
