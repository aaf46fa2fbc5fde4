#include <mutex>

#include "core/error.h"
#include "inference/loaded_model.h"
#include "net/net_runner.h"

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

// A net of its own, on a stream of its own, which shares the model's weights.
class Session::State {
 public:
  explicit State(std::shared_ptr<LoadedModel> model)
      : model_(std::move(model)),
        context_(model_->context.reopen()),
        net_(model_->net.description, context_,
             {.compile = {.precision = model_->executor.precision()},
              .access = WeightAccess::ReadOnly,
              .packed = &model_->packed}) {
    net_.share_weights(model_->parameters);
    net_.allocate();
    for (const auto& [name, shape] : model_->outputs) key_.kept.insert(top_of(name));
  }

  ArrayViews run(const ArrayViews& inputs) {
    check_inputs(model_->inputs, inputs);
    PassInputs given{.outlive_pass = true};
    for (const auto& [name, view] : inputs)
      given.tops[net_.info().tops_named(name).front()] = TensorRef::viewing(view.shape, view.data);
    const PassResult result = runner_.run(key_, given);
    ArrayViews outputs;
    for (const auto& [name, declared] : model_->outputs) {
      const TensorRef output = result.program->top(top_of(name));
      outputs[name] = {output.values.get(), output.shape};
    }
    return outputs;
  }

  void reset_state() { net_.states().clear(); }

  Tensor download(const ArrayView& view) {
    return TensorRef::viewing(view.shape, view.data).download(net_.executor());
  }

  std::mutex turn;

 private:
  int top_of(const std::string& name) const { return net_.info().tops_named(name).back(); }

  std::shared_ptr<LoadedModel> model_;
  Context context_;
  Net net_;
  NetRunner runner_{net_};
  ProgramKey key_;
};

Session::Session(const Model& model) : state_(std::make_unique<State>(model.loaded())) {}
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
