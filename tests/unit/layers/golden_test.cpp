// Single layers against the results of Caffe and its MPI fork.
#include <nlohmann/json.hpp>

#include "net/weights.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

// All but Filter's, and those where the MPI fork and BVLC Caffe disagree.
std::vector<std::string> layer_cases() {
  std::vector<std::string> names = entries_of("golden/layers");
  for (const char* name : {"Filter-two_blobs", "Accuracy-fork_ties", "Exp-fork_natural_shift",
                           "InfogainLoss-fork_probabilities"}) {
    std::erase(names, name);
  }
  return names;
}

// The arrays of the files `<kind>.<name>.npy`, with spaces for the dots in a name.
Tensors arrays_of(const std::string& kind) {
  Tensors arrays;
  for (const auto& entry : fs::directory_iterator(".")) {
    std::string stem = entry.path().stem();
    if (!stem.starts_with(kind + ".")) continue;
    std::ranges::replace(stem, '.', ' ');
    arrays[stem.substr(kind.size() + 1)] = read_npy(entry.path());
  }
  return arrays;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(golden_layers)

BOOST_AUTO_TEST_CASE(no_case_drops_out_unnoticed) { BOOST_TEST(layer_cases().size() == 210U); }

BOOST_DATA_TEST_CASE(results_are_those_of_caffe,
                     boost::unit_test::data::make(available_devices()) * layer_cases(), device,
                     name) {
  const WorkingDirectory in_case(data_folder() / "golden/layers" / name);
  const auto about = nlohmann::json::parse(read_text("case.json"));
  const proto::Phase phase = about["phase"] == "TRAIN" ? proto::TRAIN : proto::TEST;
  TestNet test(parse_net(read_text("net.prototxt"), phase), make_context(device));
  if (fs::exists("weights.caffemodel")) load_weights("weights.caffemodel", {&test.net});
  // Some cases also record a blob that a loss reads.
  test.kept = about["outputs"].get<std::set<std::string>>();
  for (const Blob& output : test.net.info().forward().outputs)
    BOOST_TEST(test.kept.erase(output.name) == 1U);
  const double tolerance = test.context.device->is_gpu() ? 1e-4 : 2e-5;

  const Tensors results = about["backward"] ? test.backward(arrays_of("in"), arrays_of("out_diff"))
                                            : test.forward(arrays_of("in"));

  for (const auto& [blob, values] : arrays_of("out"))
    expect_close(results.at(blob), values, tolerance, blob);
  for (const char* kind : {"in_diff", "param_diff"}) {
    for (const auto& [blob, values] : arrays_of(kind)) {
      expect_close(results.at("d " + blob), values, tolerance, "d " + blob);
    }
  }
  const ParameterStore& parameters = test.net.parameters();
  for (const auto& [blob, values] : arrays_of("param_after")) {
    const int layer = parameters.layers().at({blob.substr(0, blob.size() - 2), 0});
    expect_close(parameters.read(parameters.of_layer(layer)[blob.back() - '0']), values, tolerance,
                 blob);
  }
  if (about.contains("loss"))
    expect_close({test.loss}, {about["loss"].get<float>()}, tolerance, "losses");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
