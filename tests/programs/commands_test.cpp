// trainer test, time and check, and extract_features.
#include <regex>

#include "formats/lmdb.h"
#include "io/file.h"
#include "programs/command.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

float number_after(const std::string& text, const std::string& words) {
  const auto at = text.rfind(words);
  BOOST_TEST_REQUIRE(at != std::string::npos, "<" << words << "> is not in: " << text);
  return std::stof(text.substr(at + words.size()));
}

// The golden case whose test outputs Caffe logged.
struct TrainedCase : Scratch {
  TrainedCase() {
    fs::copy(data_folder() / "golden/solvers/batchnorm_test", ".");
    const std::string data = data_folder() / "golden";
    write_file("net.prototxt",
               std::regex_replace(read_text("net.prototxt"), std::regex(R"(\.\./\.\.)"), data));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(commands, TrainedCase)

BOOST_AUTO_TEST_CASE(test_scores_as_caffe_did_on_any_ranks) {
  const std::string command =
      "trainer test -model net.prototxt -weights expected_iter_6.caffemodel ";
  const float loss = number_after(read_text("test.txt"), "6 loss ");
  for (const Outcome& run :
       {run_command(command + "-iterations 2"), run_command(command + "-iterations 1", 2)}) {
    expect_mentions(run.output, {"] Batch 0, accuracy = ", "] accuracy = 0.5625\n"});
    expect_close({number_after(run.output, "] Loss: "), number_after(run.output, "] loss = ")},
                 {loss, loss}, 1e-4);
  }
}

BOOST_AUTO_TEST_CASE(time_has_a_line_for_each_layer) {
  for (const std::string source : {"--model net.prototxt", "--cpu --solver solver.prototxt"}) {
    const std::string log = run_command("trainer time --iterations 2 " + source).output;
    BOOST_TEST(number_after(log, "conv\tforward: ") > 0);
    BOOST_TEST(number_after(log, "fc\tbackward: ") > 0);
    expect_close({number_after(log, "Average Forward pass: ") +
                  number_after(log, "Average Backward pass: ")},
                 {number_after(log, "Average Forward-Backward: ")}, 1e-4);
  }
}

BOOST_AUTO_TEST_CASE(check_counts_a_known_net) {
  fs::copy(data_folder() / "benchmarks/lenet.prototxt", ".");
  const std::string report = run_command("trainer check --model lenet.prototxt").output;
  // 24x24x20x25 + 8x8x50x500 + 800x500 + 500x10 multiply-adds for each of 128 samples.
  expect_mentions(report, {"128x20x24x24", "Parameters: 431080\n", "products: 587008000\n"});
  BOOST_TEST(number_after(report, "Planned memory of a rank: ") >
             7.2);  // The weights and conv1's top.
  expect_mentions(run_command("trainer check --solver solver.prototxt --set_layer 'fc: "
                              "inner_product_param { num_output: 7 }'")
                      .output,
                  {" 8x7 "});
}

BOOST_AUTO_TEST_CASE(a_batch_norm_over_one_value_is_warned_of) {
  for (const int batch : {1, 2}) {
    write_file("norm.prototxt", fmt::format(R"(input: "x" input_shape {{ dim: [{}, 3] }}
        layer {{ name: "norm" type: "BatchNorm" bottom: "x" top: "y" phase: TRAIN }})",
                                            batch));
    const std::string log = run_command("trainer check --model norm.prototxt").output;
    BOOST_TEST(occurrences(log, "\"norm\" normalises by one value") == (batch == 1 ? 1 : 0), log);
  }
}

BOOST_AUTO_TEST_CASE(a_drawing_keeps_names_as_text) {
  write_file("odd.prototxt", R"(input: "x" input_shape { dim: 2 }
      layer { name: "a\"]; b\\" type: "ReLU" bottom: "x" top: "y" })");
  BOOST_TEST(run_command("trainer check --model odd.prototxt --dot odd.dot").status == 0);
  expect_mentions(read_text("odd.dot"),
                  {R"(layer1 [label="a\"]; b\\\nReLU"];)", "layer0 -> layer1"});
}

BOOST_AUTO_TEST_CASE(debug_info_shows_each_blob_and_changes_no_loss) {
  const std::string log = run_command(
                              "trainer --solver solver.prototxt --weights init.caffemodel --set "
                              "'debug_info: true max_iter: 3'")
                              .output;
  BOOST_TEST(number_after(log, "[Forward] Layer relu, top blob conv data: ") > 0);
  BOOST_TEST(number_after(log, "[Backward] Layer fc, bottom blob pool diff: ") > 0);
  BOOST_TEST(number_after(log, "[Backward] Layer conv, param blob 0 diff: ") > 0);
  expect_close({number_after(log, "iters), loss = ")},
               {number_after(read_text("losses.txt"), "\n2 ")}, 1e-4);
}

BOOST_AUTO_TEST_CASE(debug_info_shows_where_a_nan_starts) {
  const Outcome run = run_command(
      R"(trainer --solver solver.prototxt --weights init.caffemodel --set 'debug_info: true
      test_interval: 0' --set_layer 'relu: type: "Log"')");
  expect_mentions(run.output, {"Layer relu, top blob conv data: nan", "NaN in iteration 0"});
}

BOOST_AUTO_TEST_CASE(extract_features_writes_a_record_for_each_sample) {
  const std::string command = "extract_features init.caffemodel net.prototxt data,fc ";
  BOOST_TEST(run_command(command + "images,scores 2 lmdb").status == 0);
  const LmdbReader images("images");
  BOOST_TEST(LmdbReader("scores").size() == 16);
  proto::Datum feature;
  proto::Datum original;
  BOOST_TEST(feature.ParseFromString(std::string(images.record(9))));
  BOOST_TEST(original.ParseFromString(
      std::string(LmdbReader(data_folder() / "golden/data/test_lmdb").record(9))));
  BOOST_TEST(feature.width() == original.width());
  BOOST_TEST(feature.float_data(5) ==
             (static_cast<unsigned char>(original.data()[5]) - 128) / 64.0F);
  BOOST_TEST(run_command(command + "a,b 1 leveldb CPU").status == 0);
  BOOST_TEST(fs::exists("b/CURRENT"));
  expect_mentions(run_command(command + "c,images 1 lmdb").output, {"images exists already"});
  BOOST_TEST(!fs::exists("c"));
  BOOST_TEST(run_command("extract_features init.caffemodel net.prototxt '' '' 1 lmdb").status == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
