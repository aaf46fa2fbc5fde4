// The sizes that a run foresees for its snapshots, and the limits that it holds them against.
#include "solver/snapshot_plan.h"

#include <sys/resource.h>

#include <csignal>
#include <numeric>

#include "formats/caffe/positional_blobs.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/safetensors.h"
#include "io/file.h"
#include "net/weights.h"
#include "support/devices.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// Each of its layers uses one weight of 4 MiB, which a .caffemodel holds once for each.
void write_net_of_tied_layers(int layers) {
  std::string net = R"(layer { name: "data" type: "DummyData" top: "x0"
                                 dummy_data_param { shape { dim: [1, 1024] } } })";
  for (int i = 0; i < layers; ++i) {
    net += fmt::format(R"(layer {{ name: "fc{0}" type: "InnerProduct" bottom: "x0" top: "y{0}"
      loss_weight: {1} param {{ name: "tied" }} inner_product_param {{ num_output: 1024
      bias_term: false weight_filler {{ value: 1 }} }} }})",
                       i, i == 0 ? 1 : 0);
  }
  write_file("tied.prototxt", net);
  write_file("solver.prototxt", "net: 'tied.prototxt' lr_policy: 'fixed' max_iter: 1");
}

// As a program that has done nothing about SIGXFSZ.
class LoweredFileSizeLimit {
 public:
  explicit LoweredFileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_DFL)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lowered{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
  }
  LoweredFileSizeLimit(const LoweredFileSizeLimit&) = delete;
  LoweredFileSizeLimit& operator=(const LoweredFileSizeLimit&) = delete;
  ~LoweredFileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(snapshot_plan)

BOOST_AUTO_TEST_CASE(the_planned_sizes_are_those_of_the_files) {
  const Context context = make_context("cpu");
  for (const std::string format : {"BINARYPROTO", "HDF5", "SAFETENSORS"}) {
    for (const char* more : {"", "type: 'Adam' ema_decay: 0.9 snapshot_diff: true",
                             "snapshot: 1 snapshot_keep: 2 test_interval: 1 average_loss: 3"}) {
      const SmoothProject project;
      project.replace("num_output: 8", "num_output: 300");
      Solver solver(
          project.config(fmt::format(
              "max_iter: 4 snapshot_after_train: true snapshot_format: {} {}", format, more)),
          context);
      const std::vector<SnapshotFile> files = SnapshotPlan(solver.config(), solver.net()).files();
      solver.solve();
      BOOST_TEST(files.size() == (solver.config()->ema_decay() > 0 ? 3U : 2U));
      for (const auto& [path, bytes] : files) {
        // The plan takes the state's counters at their longest.
        const Index most = path.find(".solverstate") == path.npos ? 0 : 64;
        const Index excess = bytes - static_cast<Index>(fs::file_size(path));
        BOOST_TEST((excess >= 0 && excess <= most), path << ", " << more << ": " << excess);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(the_disk_must_hold_one_snapshot_and_should_hold_all_that_are_kept) {
  const SmoothProject project;
  const Context context = make_context("cpu");
  Solver solver(project.config(), context);
  const auto required = [&](const std::string& fields, int first_iteration = 0) {
    const SolverConfig config = project.config(
        "max_iter: 20 snapshot_after_train: true snapshot_minutes: 0 test_interval: 0 " + fields);
    const SnapshotPlan plan(config, solver.net());
    Index each = 0;
    for (const auto& [path, bytes] : plan.files()) each += (bytes + 4095) / 4096 * 4096;
    int count = 0;
    while (!plan.risk({.free_space = count * each}, first_iteration).empty()) ++count;
    BOOST_TEST(plan.obstacle({.free_space = each}, first_iteration).empty());
    BOOST_TEST(plan.obstacle({.free_space = each - 1}, first_iteration).empty() == (count == 0));
    return count;
  };
  BOOST_TEST(required("snapshot: 0") == 1);
  BOOST_TEST(required("snapshot: 5") == 4);
  BOOST_TEST(required("snapshot: 6") == 4);
  BOOST_TEST(required("snapshot: 5", 10) == 2);
  BOOST_TEST(required("snapshot: 5", 20) == 0);
  BOOST_TEST(required("snapshot: 1 snapshot_keep: 2") == 3);
  BOOST_TEST(required("snapshot: 1 snapshot_keep: 2", 10) == 3);

  const SolverConfig endless = project.config("max_iter: 2000000000 snapshot: 1");
  const SnapshotPlan plan(endless, solver.net());
  expect_mentions(plan.obstacle({.free_space = 1000}, 0), {"1000 bytes free", "snapshot_prefix"});
  BOOST_TEST(plan.obstacle({.free_space = 1 << 30}, 0) == "");
  expect_mentions(plan.risk({.free_space = 1 << 30}, 0), {"1024.0 MiB free", "snapshot_keep"});
}

BOOST_AUTO_TEST_CASE(past_two_gibibytes_the_default_format_is_safetensors) {
  const Scratch scratch;
  const Context context = make_context("cpu");
  write_net_of_tied_layers(512);
  expect_error(
      [&] {
        const Solver solver(SolverConfig("solver.prototxt", "snapshot_format: BINARYPROTO"),
                            context);
      },
      {"solver_iter_1.caffemodel would take 2048.0 MiB", "snapshot_format: SAFETENSORS"});
  const auto chosen_format = [&](const std::string& changes = "") {
    const SolverConfig config("solver.prototxt", "snapshot_after_train: false " + changes);
    return Solver(config, context).config()->snapshot_format();
  };
  BOOST_TEST(chosen_format() == proto::SolverParameter::SAFETENSORS);
  BOOST_TEST(chosen_format("snapshot_format: HDF5") == proto::SolverParameter::HDF5);
  write_net_of_tied_layers(511);
  BOOST_TEST(chosen_format() == proto::SolverParameter::BINARYPROTO);
}

BOOST_AUTO_TEST_CASE(a_write_past_ulimit_f_is_an_error_that_leaves_no_file) {
  const Scratch scratch;
  proto::NetParameter model;
  model.add_layer()->set_name("fc");
  *model.mutable_layer(0)->add_blobs() = to_proto(Tensor({1 << 19}));
  for (const char* name : {"net.caffemodel", "net.caffemodel.h5"}) {
    expect_error(
        [&] {
          const LoweredFileSizeLimit limit(1 << 20);
          write_snapshot_file(name, model);
        },
        {name, "File too large", "ulimit -f"});
  }
  BOOST_TEST(fs::is_empty(scratch.path()));
}

// The convolution's weight is larger than the pieces in which arrays pass through the host.
BOOST_DATA_TEST_CASE(a_large_blob_is_streamed_as_protobuf_would_write_it, available_devices(),
                     device) {
  const Scratch scratch;
  write_file("solver.prototxt", R"(lr_policy: "fixed" ema_decay: 0.5 net_param {
    layer { name: "data" type: "DummyData" top: "x" dummy_data_param { shape { dim: [1, 100, 3, 3] } } }
    layer { name: "conv" type: "Convolution" bottom: "x" top: "y" loss_weight: 1
      convolution_param { num_output: 400 kernel_size: 3 weight_filler { type: "xavier" } } } })");
  const Context context = make_context(device);
  Solver solver(SolverConfig("solver.prototxt"), context);
  ParameterStore& parameters = solver.net().parameters();
  const ParameterUse& use = parameters.of_layer(1)[0];
  const Tensor average = parameters.read(use);
  Tensor weights(use.shape);
  std::iota(weights.values.begin(), weights.values.end(), 0);
  parameters.write(use, weights);
  solver.snapshot();

  BOOST_TEST((read_text("solver_iter_0.caffemodel") ==
              to_caffemodel(named_weights(solver.net())).SerializeAsString()));
  BOOST_TEST(
      (read_caffemodel("solver_iter_0.caffemodel")[0].blobs[0].tensor.values == weights.values));
  BOOST_TEST((read_caffemodel("solver_iter_0_ema.caffemodel")[0].blobs[0].tensor.values ==
              average.values));

  solver.release_prefix();
  Solver streaming(SolverConfig("solver.prototxt", "snapshot_format: SAFETENSORS"), context,
                   {.snapshot = "solver_iter_0.solverstate"});
  const Safetensors state(streaming.snapshot());
  BOOST_TEST((state.open("average/conv.weight").read_whole().values == average.values));
  parameters.write(use, average);
  solver.restore(state.files().front());
  BOOST_TEST((parameters.read(use).values == weights.values));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
