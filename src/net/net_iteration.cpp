// An iteration of several passes, and the counting passes that precede it. See loss_divisors.h.
#include "net/net.h"
#include "net/workbench.h"

namespace lockstep::inline net {

Request Net::begin_iteration(Request request) {
  if (parts_.settings.iter_size > 1) request.role = PassRole::Share;
  if (!parts_.divisors.empty()) count_divisors();
  return request;
}

void Net::forward_iteration() { run_passes(begin_iteration({})); }

void Net::run_passes(const Request& request) {
  const int passes = parts_.settings.iter_size;
  for (int i = 0; i < passes; ++i)
    run(*compile_next(request), {.first = i == 0, .last = i == passes - 1});
}

void Net::count_divisors() {
  data_.mark(cursor_);
  if (workbench_) workbench_->mark();
  const auto rewind_to_mark = [this, start = cursor_] {
    cursor_ = start;
    data_.rewind();
    if (workbench_) workbench_->rewind();
  };
  try {
    run_passes({.role = PassRole::Counting});
  } catch (...) {
    rewind_to_mark();
    throw;
  }
  rewind_to_mark();
}

}  // namespace lockstep::inline net
