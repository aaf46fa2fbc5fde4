#include "python_layer.h"

#include "casters.h"
#include "core/error.h"

namespace lockstep::python {
namespace {

using Arrays = std::vector<Tensor>;

// Passes each call on to a lockstep.layer.Driver.
class PythonLayer final : public HostLayer {
 public:
  explicit PythonLayer(nb::object driver) : driver_(held(std::move(driver))) {}

  std::vector<Shape> reshape(const std::vector<Shape>& bottoms) override {
    return call<std::vector<Shape>>("reshape", bottoms);
  }
  Arrays forward(Arrays bottoms) override { return call<Arrays>("forward", std::move(bottoms)); }
  Arrays backward(Arrays top_gradients, const std::vector<bool>& wanted) override {
    return call<Arrays>("backward", std::move(top_gradients),
                        std::vector<int>(wanted.begin(), wanted.end()));
  }
  Arrays parameters() override { return call<Arrays>("parameters"); }
  void set_parameters(Arrays values) override { call<void>("set_parameters", std::move(values)); }
  std::string state() override {
    const nb::gil_scoped_acquire acquired;
    const auto bytes = call<nb::bytes>("state");
    return {bytes.c_str(), bytes.size()};
  }
  void set_state(const std::string& state) override {
    const nb::gil_scoped_acquire acquired;
    call<void>("set_state", nb::bytes(state.data(), state.size()));
  }

  // The driver keeps it alive. The caller holds the GIL.
  void* instance() const override { return nb::object(driver_->attr("layer")).ptr(); }

 private:
  template <class Returned, class... Arguments>
  Returned call(const char* method, Arguments&&... arguments) {
    const nb::gil_scoped_acquire acquired;
    const nb::object result = driver_->attr(method)(std::forward<Arguments>(arguments)...);
    if constexpr (!std::is_void_v<Returned>) return nb::cast<Returned>(result);
  }

  std::shared_ptr<nb::object> driver_;
};

std::unique_ptr<HostLayer> make_layer(const HostLayerSite& site) {
  const nb::gil_scoped_acquire acquired;
  const nb::module_ module = nb::module_::import_("lockstep.layer");
  const std::string config = site.layer.config.SerializeAsString();
  try {
    return std::make_unique<PythonLayer>(
        module.attr("Driver")(nb::bytes(config.data(), config.size()), site.layer.place(),
                              site.training, site.rank, site.ranks));
  } catch (const nb::python_error& error) {
    if (!error.matches(module.attr("Error"))) throw;
    throw Error(nb::str(error.value()).c_str());
  }
}

}  // namespace

std::shared_ptr<nb::object> held(nb::object object) {
  return {std::make_unique<nb::object>(std::move(object)).release(), [](nb::object* last) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquired;
            std::default_delete<nb::object>()(last);
          }};
}

nb::object instance_of(HostLayer& layer) {
  return nb::borrow(static_cast<PyObject*>(layer.instance()));
}

void provide_python_layers() { set_python_layer_maker(make_layer); }

}  // namespace lockstep::python
