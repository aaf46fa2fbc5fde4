// A workbench's part in the counting passes of loss_divisors.h. They change only the blobs that
// bring data, so a feeder still finds the last iteration's outputs in the others.
#include "net/workbench.h"

namespace lockstep::inline net {

void Workbench::mark() {
  fed_batches_.mark();
  for (const auto& [layer, host] : parts_.hosts) {
    if (is_host_data_layer(parts_, layer)) host_batches_[layer].mark();
  }
}

void Workbench::rewind() {
  fed_batches_.rewind();
  for (auto& [layer, batches] : host_batches_) batches.rewind();
}

void Workbench::prepare_counting(Request& request) {
  for (const auto& [layer, host] : parts_.hosts) {
    if (is_host_data_layer(parts_, layer)) run_host(layer, *host);
  }
  for (int top = 0; top < std::ssize(slots_); ++top) {
    const TopMap::Top& own = map_.tops[top];
    if (own.is_input) {
      request.input_shapes[own.name] = slots_[top].shape;
    } else if (is_pinned(top) || is_host_data_layer(parts_, own.layer)) {
      request.given[top] = {slots_[top].shape, info(net_.outline().tops[top].value).per_rank};
    }
  }
  const auto is_needed_host = [&](const auto& host) {
    return parts_.divisors.needs_layer(host.first) && !is_host_data_layer(parts_, host.first);
  };
  if (std::ranges::none_of(parts_.hosts, is_needed_host)) return;
  try {
    net_.compile(request);
  } catch (const Error& error) {
    fail(
        "{} With iter_size, labels are counted before any Python layer's forward, so its reshape "
        "must give the shapes of its tops.",
        error.what());
  }
}

Index Workbench::load_counting(const CompiledNet& program) {
  const auto load_if_read = [&](int top, Value value) {
    if (program.program().address(value.id()) != nullptr) copy_in(slots_[top], program, value);
  };
  for (const auto& [top, value] : program.source().given) load_if_read(top, value);
  for (const auto& [name, value] : program.source().inputs)
    load_if_read(map_.named(name).front(), value);
  return net_.take_batch(program);
}

}  // namespace lockstep::inline net
