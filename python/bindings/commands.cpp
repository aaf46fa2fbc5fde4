// What the commands of `lockstep` need of the engine, besides a solver.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "casters.h"
#include "core/parallel.h"
#include "data/datasets/image_files.h"
#include "data/image_names.h"
#include "data/lazy_image.h"
#include "io/lock_file.h"
#include "model_errors.h"
#include "net_owner.h"
#include "predictor/generate.h"
#include "predictor/predict.h"

namespace lockstep::python {
namespace {

using FilePath = std::filesystem::path;

// Returns the images' paths and labels, the names of the classes, and those of a table's columns.
auto list_images(const FilePath& source, const std::string& path_column,
                 const std::vector<std::string>& label_columns) {
  if (kind_of_image_set(source) == ImageSet::Shards)
    fail("{} names shards. Give a folder of class folders, or a table.", source.string());
  const auto files = open_image_files(source, {.columns = {path_column, label_columns}}, {});
  files->require_well_formed(nullptr);
  std::vector<std::string> paths;
  std::vector<Label> labels;
  for (Index i = 0; i < files->size(); ++i) {
    paths.push_back(files->path(i));
    labels.push_back(files->label(i).value());
  }
  const ClassLabels* const classes = files->class_labels();
  return std::tuple(to_bytes(paths), labels,
                    to_bytes(classes != nullptr ? classes->names() : ClassNames()),
                    to_bytes(files->label_names()));
}

// Decodes each image, and returns what is wrong with it, or an empty text.
std::vector<std::string> image_faults(const std::vector<FilePath>& paths) {
  std::vector<std::string> faults(paths.size());
  parallel_for(std::ssize(paths), usable_cores(), [&](Index i) {
    try {
      lazy_encoded_image(read_image_file(paths[i], ""), Colors::Bgr, paths[i]).whole();
    } catch (const Error& error) {
      faults[i] = error.what();
    }
  });
  return faults;
}

std::vector<int> gpu_capabilities() {
  std::vector<int> capabilities;
  try {
    for (const GpuInfo& gpu : load_gpu_backend().inventory())
      capabilities.push_back(gpu.capability);
  } catch (const Error&) {
    // A solver that needs a GPU says why there is none.
  }
  return capabilities;
}

void bind_predictor(nb::module_& module) {
  module.def(
      "predict",
      [](const FilePath& net, const FilePath& weights, const FilePath& input,
         const FilePath& output, const std::string& model, const std::vector<std::string>& blobs,
         const std::string& path_column, const std::vector<std::string>& label_columns,
         const ClassNames& class_names, std::optional<int> top_k, bool normalize, bool half,
         const DeviceRequest& device, std::optional<Precision> precision, int tensor_parallel) {
        with_world([&](ProcessGroup& world) {
          naming_model(model, net, [&] {
            predictor::predict(world,
                               {.model = net,
                                .weights = weights,
                                .input = {.path = input, .columns = {path_column, label_columns}},
                                .output = output,
                                .blobs = blobs,
                                .rows = {normalize, half, top_k, class_names, "the model"},
                                .trained_classes = class_names,
                                .scores_classes = top_k.has_value(),
                                .device = device,
                                .precision = precision,
                                .tensor_parallel = tensor_parallel});
          });
        });
      },
      nb::arg("net"), nb::arg("weights"), nb::arg("input"), nb::arg("output"), nb::kw_only(),
      nb::arg("model"), nb::arg("blobs"), nb::arg("path_column"), nb::arg("label_columns"),
      nb::arg("class_names"), nb::arg("top_k").none(), nb::arg("normalize"), nb::arg("half"),
      nb::arg("device"), nb::arg("precision").none(), nb::arg("tensor_parallel"));
}

// For any thread, without the GIL. An exception becomes an Error, which has no traceback.
template <class Result, class... Arguments>
Result call_python(const nb::callable& function, const Arguments&... arguments) {
  const nb::gil_scoped_acquire acquired;
  try {
    const nb::object result = function(arguments...);
    if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(result);
  } catch (const nb::python_error& error) {
    throw Error(nb::str(error.value()).c_str());
  }
}

void bind_generation_job(nb::module_& module) {
  module.def(
      "generate",
      [](const FilePath& net, const FilePath& weights, const FilePath& input,
         const FilePath& output, const std::string& model, const std::optional<FilePath>& adapter,
         const FilePath& tokens, const nb::callable& tokenize, const nb::callable& detokenize,
         const Request& request, const DeviceRequest& device, const GeneratorOptions& generator) {
        const predictor::GenerationJobOptions options{
            .model = net,
            .weights = weights,
            .adapter = adapter,
            .input = {input, tokens, [&] { call_python<void>(tokenize); }},
            .output = output,
            .request = request,
            .detokenize =
                [&](const auto& ids) { return call_python<std::string>(detokenize, ids); },
            .device = device,
            .generator = generator};
        with_world([&](ProcessGroup& world) {
          naming_model(model, net, [&] { predictor::generate(world, options); });
        });
      },
      nb::arg("net"), nb::arg("weights"), nb::arg("input"), nb::arg("output"), nb::kw_only(),
      nb::arg("model"), nb::arg("adapter").none(), nb::arg("tokens"), nb::arg("tokenize"),
      nb::arg("detokenize"), nb::arg("request"), nb::arg("device"), nb::arg("generator"));
}

// What --cpu and --gpu ask for. Without either, it takes GPUs if there are any.
void bind_device_request(nb::module_& module) {
  nb::class_<DeviceRequest>(module, "DeviceRequest")
      .def(
          "__init__",
          [](DeviceRequest* self, std::optional<bool> uses_gpu, const std::vector<int>& gpus) {
            using Mode = DeviceRequest::Mode;
            const Mode mode = !uses_gpu ? Mode::Any : *uses_gpu ? Mode::Gpu : Mode::Cpu;
            std::construct_at(self, DeviceRequest{mode, gpus, "--gpu"});
          },
          nb::arg().none(), nb::arg());
}

}  // namespace

void bind_commands(nb::module_& module) {
  module.def("list_images", list_images);
  module.def("gpu_capabilities", gpu_capabilities, WithoutGil());
  module.def("image_faults", [](const std::vector<FilePath>& paths) {
    std::vector<std::string> faults;
    {
      const nb::gil_scoped_release released;
      faults = image_faults(paths);
    }
    return to_bytes(faults);
  });
  module.def("has_image_extension",
             [](const FilePath& path) { return has_image_extension(path.native()); });
  nb::class_<LockFile>(module, "LockFile").def(nb::init<FilePath, std::string>());
  bind_device_request(module);
  bind_predictor(module);
  bind_generation_job(module);
}

}  // namespace lockstep::python
