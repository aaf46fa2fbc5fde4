// A net, on its own or as a solver's.
#include <nanobind/stl/tuple.h>

#include "casters.h"
#include "compiler/rewrites.h"
#include "formats/caffe/forks.h"
#include "formats/caffe/unknown_names.h"
#include "layers/layer.h"
#include "net/class_names.h"
#include "net/weight_checks.h"
#include "net/weights.h"
#include "net_owner.h"
#include "python_layer.h"
#include "solver/log_lines.h"

namespace lockstep::python {
namespace {

using Names = std::vector<std::string>;

NetHandle load_net(const std::string& path, bool training, std::optional<int> level,
                   const Names& stages, std::optional<int> gpu, std::optional<Precision> precision,
                   std::uint64_t seed) {
  const NetDescription whole = read_net(path);
  proto::NetState state;
  if (level) state.set_level(*level);
  for (const std::string& stage : stages) state.add_stage(stage);

  const auto owner = std::make_shared<NetOwner>();
  // The launcher's choice of GPUs is for the ranks of a whole job.
  if (gpu) {
    owner->context = std::make_shared<Context>(on_gpu(*gpu));
  } else {
    owner->open_context({.mode = DeviceRequest::Mode::Cpu});
  }
  Net& net = owner->net.emplace(
      select_layers(whole, training ? proto::TRAIN : proto::TEST, state), *owner->context,
      NetSetup{.net = {.key = {seed}}, .compile = {.precision = precision}});
  NetRunner& runner = owner->runner.emplace(net);
  net.initialize();
  assume_training_classes(net, whole);
  return {owner, &owner->nets.emplace_back(runner)};
}

// Name, type, bottoms, tops, and the address and shape of each blob.
using LayerRow = std::tuple<std::string, std::string, Names, Names,
                            std::vector<std::pair<std::uintptr_t, Shape>>>;

std::vector<LayerRow> layer_rows(const EagerNet& eager) {
  const Net& net = eager.net();
  std::vector<LayerRow> rows;
  for (const LayerDescription& layer : net.description().layers) {
    const proto::LayerParameter& config = layer.config;
    std::vector<std::pair<std::uintptr_t, Shape>> blobs;
    for (const ParameterUse& use : net.parameters().of_layer(static_cast<int>(rows.size()))) {
      const std::byte* const address = net.parameters().all()[use.parameter].master().memory.get();
      blobs.emplace_back(reinterpret_cast<std::uintptr_t>(address), use.shape);
    }
    rows.emplace_back(config.name(), config.type(),
                      Names(config.bottom().begin(), config.bottom().end()),
                      Names(config.top().begin(), config.top().end()), blobs);
  }
  return rows;
}

// Inputs, outputs, and each blob's loss_weight.
std::tuple<Names, Names, std::map<std::string, float>> blob_roles(const EagerNet& eager) {
  const Net& net = eager.net();
  Names inputs;
  Names outputs;
  std::map<std::string, float> loss_weights;
  for (const Blob& top : net.info().forward().tops) {
    if (net.info().forward().inputs.contains(top.name) && !loss_weights.contains(top.name))
      inputs.push_back(top.name);
    loss_weights[top.name] = top.loss_weight;
  }
  for (const Blob& output : net.info().forward().outputs) {
    if (loss_weights.contains(output.name)) outputs.push_back(output.name);
  }
  return {inputs, outputs, loss_weights};
}

// `next` returns a batch, or None if it has run out.
void set_feeder(const NetHandle& self, nb::object next) {
  BlobCache& blobs = self.owner->alone([&] { return self.eager; })->blobs();
  blobs.feeder = nullptr;
  if (!blobs.fed.is_resumed) blobs.fed = {};
  if (next.is_none()) return;
  blobs.feeder = [next = held(std::move(next)), owner = self.owner.get(),
                  net = &self.eager->net()] {
    const nb::gil_scoped_acquire acquired;
    if (const nb::object batch = (*next)(); !batch.is_none()) return nb::cast<Tensors>(batch);
    Solver& solver = *owner->solver;
    // The pass for a run's last line of loss may take the last batch again.
    const bool concludes = owner->is_solving && solver.iteration() >= solver.config()->max_iter();
    if (concludes && net == &solver.net()) return Tensors();
    fail("the batches ran out in iteration {}. Feed more, or a list, which starts over.",
         solver.iteration());
  };
}

void run_forward(const NetHandle& self, int first, int end) {
  self.owner->together([&] {
    std::optional<Solver>& solver = self.owner->solver;
    Net& net = self.eager->net();
    if (solver && &net != &solver->net()) prepare_test_net(net, solver->net());
    self.eager->forward({first, end});
  });
}

// Makes a method of a function of the net, which this rank runs alone.
template <class... Arguments>
auto on_this_rank(auto work) {
  return [work](const NetHandle& self, Arguments... arguments) {
    return self.owner->alone([&] { return work(*self.eager, std::move(arguments)...); });
  };
}

// The same for a function that all ranks run together.
template <class... Arguments>
auto on_all_ranks(auto work) {
  return [work](const NetHandle& self, Arguments... arguments) {
    self.owner->together([&] { work(*self.eager, std::move(arguments)...); });
  };
}

void bind_blobs(nb::class_<NetHandle>& type) {
  using Name = std::string;
  type.def("shape",
           on_this_rank<Name>([](EagerNet& net, const Name& name) { return net.shape(name); }))
      .def("is_loss_or_metric", on_this_rank<Name>([](EagerNet& net, const Name& name) {
             return net.is_loss_or_metric(name);
           }))
      .def("read_blob", on_this_rank<Name, bool>([](EagerNet& net, const Name& name, bool diff) {
             return diff ? net.gradient(name) : net.values(name);
           }))
      .def("write_blob", on_this_rank<Name, bool, Tensor>(
                             [](EagerNet& net, const Name& name, bool diff, Tensor values) {
                               diff ? net.set_gradient(name, std::move(values))
                                    : net.set_values(name, std::move(values));
                             }))
      .def("read_parameter",
           on_this_rank<int, int, bool>([](const EagerNet& net, int layer, int blob, bool diff) {
             const ParameterStore& all = net.net().parameters();
             return all.read(all.of_layer(layer).at(blob), diff ? all.gradients() : nullptr);
           }))
      .def("write_parameter",
           on_this_rank<int, int, bool, Tensor>(
               [](EagerNet& net, int layer, int blob, bool diff, const Tensor& values) {
                 ParameterStore& all = net.net().parameters();
                 const ParameterUse& use = all.of_layer(layer).at(blob);
                 if (values.shape != use.shape)
                   fail("a blob of {} cannot take {}.", use.shape, values.shape);
                 // The package also writes back the arrays that a script has only looked at.
                 if (!diff && !all.all()[use.parameter].is_given &&
                     all.read(use).values != values.values)
                   all.mark_given(layer);
                 all.write(use, values, diff ? all.gradients() : nullptr);
               }));
}

void bind_passes(nb::class_<NetHandle>& type) {
  type.def("reshape", on_this_rank<>([](EagerNet& net) { net.blobs().reshape(); }))
      .def("forward", run_forward)
      .def("backward", on_all_ranks<int, int>([](EagerNet& net, int first, int end) {
             net.backward({first, end});
           }))
      .def("recall", on_all_ranks<>([](EagerNet& net) { net.recompute_all(); }))
      .def("set_feeder", set_feeder, nb::arg().none())
      .def("fed_place", on_this_rank<>([](EagerNet& net) {
             return std::pair(net.blobs().fed.batches, net.blobs().fed.length);
           }))
      .def("set_fed_place",
           on_this_rank<Index, Index>([](EagerNet& net, Index batches, Index length) {
             net.blobs().fed = {batches, length};
           }))
      .def("set_arrays",
           on_this_rank<std::string, Tensor, Tensor>(
               [](EagerNet& net, const std::string& layer, Tensor data, Tensor labels) {
                 net.loader().set_arrays(layer, std::move(data), std::move(labels));
               }));
}

}  // namespace

void bind_net(nb::module_& module) {
  module.def("load_net", load_net, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg(), WithoutGil());
  module.def("layer_type_list", layer_type_names);
  module.def("fork_of_type", [](const std::string& type) {
    return is_layer_type(type) ? "" : std::string(fork_of_type(type).value_or(""));
  });
  nb::class_<NetHandle> type(module, "Net");
  type.def("name", on_this_rank<>(
                       [](const EagerNet& net) { return net.net().description().options.name(); }))
      .def("layers", on_this_rank<>(layer_rows))
      .def("roles", on_this_rank<>(blob_roles))
      .def("python_layer",
           [](const NetHandle& self, int layer) {
             const auto& hosts =
                 self.owner->alone([&] { return &self.eager->net(); })->info().hosts;
             return hosts.contains(layer) ? instance_of(*hosts.at(layer)->layer) : nb::none();
           })
      .def("load", on_this_rank<std::string>([](EagerNet& net, const std::string& path) {
             log_loaded_layers(path, load_weights(path, {&net.net()}));
           }))
      .def("save", on_this_rank<std::string>([](const EagerNet& net, const std::string& path) {
             save_weights(path, net.net());
           }))
      .def("save_hdf5", on_this_rank<std::string>([](const EagerNet& net, const std::string& path) {
             save_hdf5_weights(path, net.net());
           }))
      .def("exchange_layer_blobs",
           on_this_rank<>([](EagerNet& net) { net.blobs().exchange_host_parameters(); }))
      .def("share_weights", [](const NetHandle& self, const NetHandle& source) {
        self.owner->alone([&] { share_weights(self.eager->net(), source.eager->net()); });
        self.owner->sharing_contexts.merge(std::set(source.owner->sharing_contexts));
        self.owner->sharing_contexts.insert(source.owner->context);
      });
  bind_blobs(type);
  bind_passes(type);
}

}  // namespace lockstep::python
