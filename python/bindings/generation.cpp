// Generation, from token ids to token ids.
#include <nanobind/stl/filesystem.h>

#include <list>

#include "model_errors.h"
#include "net_owner.h"

namespace lockstep::python {
namespace {

// A generator of one rank joins no job, so it needs no MPI. It serves one thread at a time. A
// command's `device` is for all ranks of the job, and replaces that of the options.
class ScriptGenerator {
 public:
  ScriptGenerator(const std::string& model, const std::filesystem::path& net,
                  const std::vector<std::filesystem::path>& weights,
                  const GeneratorOptions& options, std::optional<DeviceRequest> device) {
    if (!device && (options.tensor_parallel > 1 || options.pipeline_parallel > 1)) {
      using Mode = DeviceRequest::Mode;
      device = {.mode = options.device.gpu ? Mode::Gpu : Mode::Cpu,
                .origin = "gpu",
                .own_gpu = options.device.gpu};
    }
    if (device) owner_.join_job();
    owner_.together([&] {
      if (device) {
        device->binds_world = false;
        owner_.open_context(*device);
      } else {
        owner_.context = std::make_shared<Context>(options.device);
      }
      naming_model(model, net, [&] {
        owner_.generator.emplace(*owner_.context, net,
                                 std::vector<std::string>(weights.begin(), weights.end()), options);
      });
    });
  }

  // Throws Error once the job has ended.
  GenerationEngine& engine() {
    if (owner_.embedded) owner_.embedded->job();
    return *owner_.generator;
  }

  RequestId submit(const Request& request) {
    const RequestId id = engine().submit(request);
    unread_[id];
    return id;
  }

  // Returns the request's next update, if it has one after at most one step.
  std::optional<Update> advance(RequestId request) {
    const auto found = unread_.find(request);
    if (found == unread_.end()) return Update{request, {}, FinishReason::Cancelled};
    std::list<Update>& own = found->second;
    if (own.empty()) {
      owner_.together([&] {
        for (const Update& update : engine().step()) unread_.at(update.request).push_back(update);
      });
    }
    if (own.empty()) return std::nullopt;
    const Update update = own.front();
    own.pop_front();
    if (update.finish_reason) unread_.erase(found);
    return update;
  }

  // A script may drop its streams after the job has ended.
  void cancel(const std::vector<RequestId>& requests) {
    for (const RequestId request : requests)
      if (unread_.erase(request) > 0 && owner_.generator) owner_.generator->cancel(request);
  }

 private:
  NetOwner owner_;
  // Here, and not in Python, so that Ctrl-C in one request's call loses no update of another.
  std::map<RequestId, std::list<Update>> unread_;
};

void bind_requests(nb::module_& module) {
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<float, float, int, float, float, std::uint64_t>(), nb::kw_only(),
           nb::arg("repetition_penalty"), nb::arg("temperature"), nb::arg("top_k"),
           nb::arg("top_p"), nb::arg("min_p"), nb::arg("seed"));

  nb::class_<Request>(module, "Request")
      .def(nb::init<std::vector<Token>, Index, std::vector<Token>, Sampling, Index>(),
           nb::arg("prompt"), nb::arg("max_new_tokens"), nb::arg("end_tokens"), nb::arg("sampling"),
           nb::arg("index"));

  nb::enum_<FinishReason>(module, "FinishReason")
      .value("STOP", FinishReason::Stop)
      .value("LENGTH", FinishReason::Length)
      .value("CANCELLED", FinishReason::Cancelled)
      .value("NOT_FINITE", FinishReason::NotFinite);

  nb::class_<Update>(module, "Update")
      .def_ro("token", &Update::token)
      .def_ro("finish_reason", &Update::finish_reason);
}

}  // namespace

void bind_generation(nb::module_& module) {
  bind_requests(module);

  nb::class_<GeneratorOptions>(module, "GeneratorOptions")
      .def(
          "__init__",
          [](GeneratorOptions* self, std::optional<int> gpu, int threads,
             std::optional<Precision> precision, Index batch_size, std::optional<Index> max_length,
             std::optional<Index> cache_tokens, int tensor_parallel, int pipeline_parallel) {
            std::construct_at(self, GeneratorOptions{.device = {gpu, threads},
                                                     .precision = precision,
                                                     .batch_size = batch_size,
                                                     .max_length = max_length,
                                                     .cache_tokens = cache_tokens,
                                                     .tensor_parallel = tensor_parallel,
                                                     .pipeline_parallel = pipeline_parallel});
          },
          nb::kw_only(), nb::arg("gpu").none(), nb::arg("threads"), nb::arg("precision").none(),
          nb::arg("batch_size"), nb::arg("max_length").none(), nb::arg("cache_tokens").none(),
          nb::arg("tensor_parallel"), nb::arg("pipeline_parallel"));

  using Self = ScriptGenerator;
  nb::class_<Self>(module, "Generator")
      .def(nb::init<std::string, std::filesystem::path, std::vector<std::filesystem::path>,
                    GeneratorOptions, std::optional<DeviceRequest>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("submit", &Self::submit)
      .def("advance", &Self::advance)
      .def("cancel", &Self::cancel)
      .def("data_parallel",
           [](Self& self) {
             const ProcessGroup& copies = self.engine().groups().data();
             return std::pair(copies.rank(), copies.size());
           })
      .def("request_count", [](Self& self) { return self.engine().request_count(); })
      .def("max_length", [](Self& self) { return self.engine().limits().max_length; })
      .def("cache_tokens", [](Self& self) { return self.engine().limits().cache_tokens; })
      .def("weight_bytes", [](Self& self) { return self.engine().weight_bytes(); });
}

}  // namespace lockstep::python
