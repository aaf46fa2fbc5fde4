#include "formats/safetensors.h"

#include <fstream>

#include "lockstep/model.h"
#include "net/weights.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

template <class T>
std::string bytes_in_memory(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

std::string safetensors_of(const std::string& header, const std::string& arrays) {
  return bytes_in_memory(std::vector{std::ssize(header)}) + header + arrays;
}

const std::string kTwoProducts = input("x", {1, 2}) + R"(
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "h" inner_product_param { num_output: 2 } }
  layer { name: "out" type: "InnerProduct" bottom: "h" top: "y" param { name: "head/kernel" }
          inner_product_param { num_output: 1 bias_term: false } })";

// 1, 2, 3, 4 in FP32, 0.5 and -2 in FP16, and 1 and 10 in BF16.
const std::string kFirstShard = safetensors_of(
    R"({"__metadata__": {"format": "pt"},
        "fc.weight": {"dtype": "F32", "shape": [2, 2, 1, 1], "data_offsets": [0, 16]},
        "fc.bias": {"dtype": "F16", "shape": [2], "data_offsets": [16, 20]}}  )",
    bytes_in_memory<float>({1, 2, 3, 4}) + bytes_in_memory<std::uint16_t>({0x3800, 0xC000}));
const std::string kSecondShard = safetensors_of(
    R"({"head/kernel": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]},
        "steps": {"dtype": "I64", "shape": [], "data_offsets": [4, 12]}})",
    bytes_in_memory<std::uint16_t>({0x3F80, 0x4120}) + std::string(8, '\0'));

}  // namespace

BOOST_FIXTURE_TEST_SUITE(safetensors, Scratch)

BOOST_AUTO_TEST_CASE(shards_of_three_types_load_for_training_and_inference) {
  fs::create_directory("hub");
  write_file("hub/1.safetensors", kFirstShard);
  write_file("hub/2.safetensors", kSecondShard);
  write_file(
      "hub/model.safetensors.index.json",
      R"({"weight_map": {"fc.weight": "1.safetensors", "fc.bias": "1.safetensors", "head/kernel": "2.safetensors"}})");
  write_file("net.prototxt", kTwoProducts);
  const Tensors x{{"x", {{1, 2}, {1, 1}}}};
  for (const std::string path : {"hub", "hub/model.safetensors.index.json"}) {
    TestNet test(kTwoProducts, "cpu");
    BOOST_TEST(load_weights(path, {&test.net}).unused == std::vector<std::string>{"steps"});
    expect_close(test.forward(x)["y"].values, {3.5F + 10 * 5}, 0);
    expect_close(Session(Model("net.prototxt", path)).run(x)["y"].values, {3.5F + 10 * 5}, 0);
  }

  TestNet test(kTwoProducts, "cpu");
  BOOST_TEST(load_weights("hub/1.safetensors", {&test.net}).missing ==
             std::vector<std::string>{"out"});
  expect_error([] { Safetensors("hub").open("steps"); }, {"\"steps\"", "I64"});
  fs::remove("hub/2.safetensors");
  expect_error([] { Safetensors("hub"); },
               {"hub/2.safetensors", "No such file or directory. Check"});
}

BOOST_AUTO_TEST_CASE(an_array_past_four_gibibytes_is_found) {
  constexpr Index kFar = Index{5} << 30;
  const std::string header = fmt::format(
      R"({{"far": {{"dtype": "F32", "shape": [1], "data_offsets": [{}, {}]}}}})", kFar, kFar + 4);
  write_file("sparse.safetensors", safetensors_of(header, ""));
  fs::resize_file("sparse.safetensors", fs::file_size("sparse.safetensors") + kFar);
  std::ofstream("sparse.safetensors", std::ios::app) << bytes_in_memory<float>({7});
  expect_close(Safetensors("sparse.safetensors").open("far").read_whole().values, {7}, 0);
}

BOOST_AUTO_TEST_CASE(every_cut_and_misfit_is_an_error) {
  const auto load = [](const std::string& bytes) {
    std::ofstream("a.safetensors") << bytes;
    TestNet test(kTwoProducts, "cpu");
    load_weights("a.safetensors", {&test.net});
  };
  for (std::size_t size = 0; size < kFirstShard.size(); size += 7)
    expect_error([&] { load(kFirstShard.substr(0, size)); }, {"a.safetensors is damaged"});
  expect_error([&] { load("version https://git-lfs.github.com/spec/v1\n"); }, {"Git LFS"});

  const auto changed = [&](const std::string& from, const std::string& to) {
    load(std::string(kFirstShard).replace(kFirstShard.find(from), from.size(), to));
  };
  expect_error([&] { changed("[2, 2, 1, 1]", "[4, 1, 1, 1]"); },
               {"\"fc\"", "4x1x1x1", "needs 2x2"});
  expect_error([&] { changed("[2, 2, 1, 1]", "[2, 9, 1, 1]"); }, {"damaged", "16 bytes"});
  expect_error([&] { changed("[2, 2, 1, 1]", "[2,-2, 1, 1]"); }, {"a.safetensors"});
  expect_error([&] { changed("[2, 2, 1, 1]", "\"2, 2, 1, 1\""); }, {"damaged"});
  expect_error([&] { changed("fc.bias", "fc.bios"); }, {"\"fc\"", "not \"fc.bias\""});
  expect_error(
      [] {
        write_file("a.safetensors", kFirstShard);
        TestNet test(
            input("x", {1, 2}) + R"(layer { name: "fc" type: "InnerProduct" bottom: "x" top: "h"
                 inner_product_param { num_output: 2 bias_term: false } })",
            "cpu");
        load_weights("a.safetensors", {&test.net});
      },
      {"\"fc.bias\" too", "bias_term"});
  expect_error([] { Safetensors("."); }, {"folder without model.safetensors"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
