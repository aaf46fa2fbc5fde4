// Models, sessions and pipelines.
#include <chrono>
#include <mutex>

#include "casters.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu_backend.h"
#include "lockstep/pipeline.h"

namespace lockstep::python {
namespace {

// nanobind converts an array of any other type or order, so Python sorts the inputs by type first.
template <class Element>
using ArraysOf = std::map<std::string, nb::ndarray<const Element, nb::c_contig>>;
using Floats = ArraysOf<float>;
using Integers = ArraysOf<std::int32_t>;
using DeviceArray = nb::ndarray<nb::array_api, float>;

// DLPack has an array ready on its GPU's default stream, which ours do not wait for.
TypedViews views_of(const Floats& floats, const Integers& integers) {
  TypedViews views;
  const auto add = [&](const auto& arrays) {
    for (const auto& [name, array] : arrays) {
      if (array.device_type() == nb::device::cuda::value)
        load_gpu_backend().await_default_stream(array.device_id());
      views[name] = {array.data(), shape_of(array)};
    }
  };
  add(floats);
  add(integers);
  return views;
}

// A session whose outputs on the device are copies, since Python may hold them for any time.
class CopyingSession {
 public:
  CopyingSession(const Model& model, std::optional<int> gpu) : session_(model), gpu_(gpu) {}

  Tensors run(const Floats& floats, const Integers& integers) {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(turn_);
    return session_.run_typed(views_of(floats, integers));
  }

  std::map<std::string, DeviceArray> run_on_device(const Floats& floats, const Integers& integers) {
    std::map<std::string, DeviceArray> outputs;
    for (const auto& [name, copy] : run_and_copy(floats, integers)) {
      const auto extents = extents_of(copy.shape);
      outputs[name] = {copy.values.get(),
                       extents.size(),
                       extents.data(),
                       owning(copy),
                       nullptr,
                       nb::dtype<float>(),
                       gpu_ ? nb::device::cuda::value : nb::device::cpu::value,
                       gpu_.value_or(0)};
    }
    return outputs;
  }

 private:
  struct Copy {
    Shape shape;
    std::shared_ptr<Device> device;
    Buffer values;
  };

  std::map<std::string, Copy> run_and_copy(const Floats& floats, const Integers& integers) {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(turn_);
    if (!device_) {
      device_ = gpu_ ? load_gpu_backend().open(*gpu_) : make_cpu_device(1);
      stream_ = device_->make_stream(Priority::Normal);
    }
    std::map<std::string, Copy> copies;
    for (const auto& [name, view] : session_.run_typed_on_device(views_of(floats, integers))) {
      const Index bytes = view.shape.count() * Index{sizeof(float)};
      copies[name] = {view.shape, device_, device_->allocate(bytes, Memory::Device)};
      stream_->copy(copies[name].values.get(), view.data, bytes);
    }
    stream_->synchronize();
    return copies;
  }

  Session session_;
  std::optional<int> gpu_;
  std::mutex turn_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
};

// Its stages may need the GIL to finish what was submitted.
struct ReleasingPipeline {
  explicit ReleasingPipeline(Pipeline made) : pipeline(std::move(made)) {}
  ReleasingPipeline(ReleasingPipeline&&) = default;
  ~ReleasingPipeline() {
    if (PyGILState_Check() == 0) return;
    const nb::gil_scoped_release released;
    pipeline.reset();
  }

  std::optional<Pipeline> pipeline;
};

using Result = std::shared_future<Tensors>;

void bind_pipeline(nb::module_& module) {
  nb::class_<Result>(module, "Result")
      .def(
          "wait",
          [](const Result& result, double seconds) {
            return result.wait_for(std::chrono::duration<double>(seconds)) ==
                   std::future_status::ready;
          },
          WithoutGil())
      .def(
          "get", [](const Result& result) { return result.get(); }, WithoutGil());

  nb::class_<ReleasingPipeline>(module, "Pipeline")
      .def("stages", [](const ReleasingPipeline& self) { return self.pipeline->stages(); })
      .def(
          "submit",
          [](ReleasingPipeline& self, Tensors inputs) {
            return self.pipeline->submit(std::move(inputs)).share();
          },
          WithoutGil());

  module.def(
      "load_pipeline",
      [](const std::string& net, const std::string& weights,
         const std::vector<std::optional<int>>& gpus, int threads, std::vector<std::string> cuts,
         std::optional<Precision> precision, std::vector<std::string> outputs) {
        PipelineOptions options{{}, std::move(cuts), precision, std::move(outputs)};
        for (const std::optional<int> gpu : gpus) options.devices.push_back({gpu, threads});
        return ReleasingPipeline(Pipeline(net, weights, options));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
      WithoutGil());
}

}  // namespace

void bind_inference(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("FP32", Precision::Fp32)
      .value("TF32", Precision::Tf32)
      .value("BF16", Precision::Bf16)
      .value("FP16", Precision::Fp16);

  nb::class_<Model>(module, "Model")
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("weight_bytes", &Model::weight_bytes);

  module.def(
      "load_model",
      [](const std::string& net, const std::string& weights, std::optional<int> gpu, int threads,
         std::optional<Precision> precision, std::vector<std::string> outputs) {
        return Model(net, weights, {{gpu, threads}, precision, std::move(outputs)});
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());

  nb::class_<CopyingSession>(module, "Session")
      .def(nb::init<const Model&, std::optional<int>>(), nb::arg(), nb::arg().none())
      .def("run", &CopyingSession::run)
      .def("run_on_device", &CopyingSession::run_on_device);

  bind_pipeline(module);
}

}  // namespace lockstep::python
