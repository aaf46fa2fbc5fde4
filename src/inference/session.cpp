// A Session: a ModelRunner that any thread may call.
#include <mutex>

#include "core/error.h"
#include "inference/model_runner.h"

namespace lockstep {

struct Session::State {
  explicit State(const Model& model) : runner(model) {}

  ModelRunner runner;
  std::mutex turn;
};

Session::Session(const Model& model) : state_(std::make_unique<State>(model)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Tensors Session::run(const Tensors& inputs) {
  ArrayViews views;
  for (const auto& [name, tensor] : inputs) {
    if (std::ssize(tensor.values) != tensor.shape.count())
      fail("the input \"{}\" is {}, but has {}.", name, tensor.shape,
           counted(std::ssize(tensor.values), "value"));
    views[name] = {tensor.values.data(), tensor.shape};
  }
  return run_views(views);
}

Tensors Session::run_views(const ArrayViews& inputs) {
  const std::scoped_lock lock(state_->turn);
  return state_->runner.run(model_inputs(inputs));
}

ArrayViews Session::run_on_device(const ArrayViews& inputs) {
  const std::scoped_lock lock(state_->turn);
  return state_->runner.run_on_device(model_inputs(inputs));
}

Tensors Session::run_typed(const TypedViews& inputs) {
  const std::scoped_lock lock(state_->turn);
  return state_->runner.run(model_inputs(inputs));
}

ArrayViews Session::run_typed_on_device(const TypedViews& inputs) {
  const std::scoped_lock lock(state_->turn);
  return state_->runner.run_on_device(model_inputs(inputs));
}

void Session::reset_state() {
  const std::scoped_lock lock(state_->turn);
  state_->runner.reset_state();
}

}  // namespace lockstep
