#include <mutex>

#include "core/error.h"
#include "inference/loaded_model.h"

namespace lockstep {
namespace {

void check_inputs(const Shapes& wanted, const ArrayViews& given) {
  std::vector<std::string> names;
  for (const auto& [name, shape] : wanted) names.push_back(name);
  for (const auto& [name, view] : given) {
    if (!wanted.contains(name))
      fail("the model has no input \"{}\".{}", name, suggestion(name, names));
    if (view.data == nullptr && view.shape.count() > 0) fail("the input \"{}\" has no data.", name);
  }
  for (const auto& [name, shape] : wanted) {
    if (!given.contains(name))
      fail("the input \"{}\" is missing. Give it an array such as {}.", name, shape);
    if (const Shape& own = given.at(name).shape; own.rank() != shape.rank())
      fail("the input \"{}\" is {}, but must have {}, as {} has.", name, own,
           shape.rank() == 1 ? "1 axis" : fmt::format("{} axes", shape.rank()), shape);
  }
}

}  // namespace

// A net of its own, which borrows the model's weights.
class Session::State {
 public:
  explicit State(std::shared_ptr<LoadedModel> model)
      : model_(std::move(model)),
        context_(model_->context.reopen()),
        executor_(*context_.device, context_.world, model_->executor.precision()),
        net_(model_->net.description(), {.is_frozen = true, .packed = &model_->packed}, executor_,
             context_.world, &model_->net) {}

  ArrayViews run(const ArrayViews& inputs) {
    check_inputs(model_->inputs, inputs);
    Request request;
    for (const auto& [name, view] : inputs) request.input_shapes[name] = view.shape;
    for (const auto& [name, shape] : model_->outputs) request.kept.insert(name);

    // An input may be an output of the last run, whose program must live until it is copied.
    const auto last = std::exchange(program_, net_.compile(request));
    const auto address = [&](Value value) { return program_->program().address(value.id()); };
    for (const auto& [name, view] : inputs)
      executor_.compute().copy(address(program_->source().inputs.at(name)), view.data,
                               view.shape.count() * Index{sizeof(float)});
    if (last && last != program_) carry_states(*last);
    net_.run(*program_);
    net_.raise_faults(net_.read_report());

    ArrayViews outputs;
    for (const std::string& name : request.kept)
      outputs[name] = {address(program_->kept(name)), program_->kept(name).shape()};
    return outputs;
  }

  void reset_state() {
    if (!program_) return;
    for (const auto& [key, state] : program_->source().states)
      executor_.compute().clear(program_->program().address(state.id()), info(state).bytes());
  }

  Tensor download(const ArrayView& view) {
    return {view.shape, executor_.download(view.data, view.shape.count())};
  }

  std::mutex turn;

 private:
  // A recurrent layer's state lies in the program that ran last. Other streams start afresh.
  void carry_states(const CompiledNet& last) {
    for (const auto& [key, state] : program_->source().states) {
      const Value before = last.source().states.at(key);
      float* const address = program_->program().address(state.id());
      const Index bytes = state.shape().count() * Index{sizeof(float)};
      if (before.shape() == state.shape()) {
        executor_.compute().copy(address, last.program().address(before.id()), bytes);
      } else {
        executor_.compute().clear(address, bytes);
      }
    }
  }

  std::shared_ptr<LoadedModel> model_;
  Context context_;
  Executor executor_;
  Net net_;
  std::shared_ptr<CompiledNet> program_;
};

Session::Session(const Model& model) : state_(std::make_unique<State>(model.loaded_)) {}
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
  Tensors outputs;
  for (const auto& [name, view] : state_->run(inputs)) outputs[name] = state_->download(view);
  return outputs;
}

void Session::reset_state() {
  const std::scoped_lock lock(state_->turn);
  state_->reset_state();
}

ArrayViews Session::run_on_device(const ArrayViews& inputs) {
  const std::scoped_lock lock(state_->turn);
  return state_->run(inputs);
}

}  // namespace lockstep
