// Picks and runs functions that are compiled once for each SIMD width.
#pragma once

#include <tuple>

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

template <class... Arguments>
class MethodRoutine : public HostRoutine {
 public:
  using Method = Index(const Arguments&..., int threads, void* workspace);

  MethodRoutine(Method* method, const Arguments&... arguments, int threads)
      : method_(method), arguments_(arguments...), threads_(threads) {}

  Index workspace_bytes() const override { return call(nullptr); }
  void start() override { call(workspace()); }

 protected:
  template <class Argument>
  Argument& argument() {
    return std::get<Argument>(arguments_);
  }

 private:
  Index call(void* memory) const {
    return method_(std::get<Arguments>(arguments_)..., threads_, memory);
  }

  Method* method_;
  std::tuple<Arguments...> arguments_;
  int threads_;
};

}  // namespace lockstep::cpu
