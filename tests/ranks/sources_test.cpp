// Every source gives one stream, whatever reads it.
#include "formats/hdf5.h"
#include "io/file.h"
#include "ranks/groups.h"
#include "solver/evaluation.h"
#include "support/data_sets.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

NetSetup split_batches(bool whole_epochs = false) {
  return {.net = {.key = {3}, .splits_batch_size = true, .whole_epochs = whole_epochs}};
}

Context with_loader_threads(int threads, Context context) {
  context.loader_threads = threads;
  return context;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sources_on_ranks)

BOOST_DATA_TEST_CASE(ranks_and_threads_see_the_same_samples, available_devices(), device) {
  const DataSets sets;
  for (const auto& entry : DataSets::layers()) {
    const NetDescription net = parse_net(entry.second);
    TestNet alone(net, with_loader_threads(1, make_context(device)), split_batches());
    const Batches expected = read_batches(alone, 6);
    for (const int count : {1, 2, 3}) {
      on_ranks(count, [&](ProcessGroup& ranks) {
        TestNet test(net, with_loader_threads(6 - count, make_context(device, ranks)),
                     split_batches());
        BOOST_TEST((read_batches(test, 6) == expected), entry.first << " on " << count << " ranks");
      });
    }
  }
}

BOOST_AUTO_TEST_CASE(a_test_without_test_iter_counts_each_sample_once) {
  const DataSets sets;
  // The mean of 8^label tells how often each label came.
  const std::string census = R"(
      layer { type: "Exp" bottom: "label" top: "power" exp_param { base: 8 } }
      layer { type: "Reduction" bottom: "power" top: "mean" reduction_param { operation: MEAN } }
      layer { type: "Silence" bottom: "data" })";
  for (const auto& entry : DataSets::layers()) {
    for (const int count : {1, 2, 3}) {
      on_ranks(count, [&](ProcessGroup& ranks) {
        TestNet test(parse_net(entry.second + census, proto::TEST),
                     with_loader_threads(2, make_context("cpu", ranks)), split_batches(true));
        for (int round = 0; round < 2; ++round) {
          const float mean = evaluate(test.runner, std::nullopt).outputs[0].value.values[0];
          BOOST_TEST(std::abs(7 * mean - 01111111) < 0.5, entry.first << ": " << 7 * mean);
        }
      });
    }
  }
}

// Only the pixels of label 0 are guessed rightly, and each image has its own number of pixels.
BOOST_AUTO_TEST_CASE(a_test_without_test_iter_counts_each_pixel_once) {
  const DataSets sets;
  const NetDescription net =
      parse_net(data_layer("SegData", "seg_data_param { source: 'pairs.txt' }") + R"(
      layer { name: "guess" type: "Convolution" bottom: "data" top: "scores"
              convolution_param { num_output: 7 kernel_size: 1 }
              blobs { shape { dim: [7, 3, 1, 1] } data: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0] }
              blobs { shape { dim: 7 } data: [1, 0, 0, 0, 0, 0, 0] } }
      layer { type: "Accuracy" bottom: ["scores", "label"] top: ["accuracy", "by_class"] })",
                proto::TEST);
  float pixels = 0;
  for (int i = 0; i < DataSets::kSamples; ++i)
    pixels += static_cast<float>((20 + 3 * i) * (30 - i));
  for (const int count : {1, 2, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      TestNet test(net, make_context("cpu", ranks), {.net = {.whole_epochs = true}});
      const Evaluation result = evaluate(test.runner, std::nullopt);
      expect_close(result.outputs[0].value.values, {20 * 30 / pixels}, 1e-6);
      expect_close(result.outputs[1].value.values, {1, 0, 0, 0, 0, 0, 0}, 1e-6);
    });
  }
}

BOOST_AUTO_TEST_CASE(bad_samples_are_replaced_and_counted_alike) {
  const DataSets sets;
  fs::remove("classes/1/a.png");
  fs::resize_file("classes/4/a.jpg", fs::file_size("classes/4/a.jpg") - 40);
  const NetDescription net = parse_net(data_layer("ImageData", R"(skip_unreadable: true
      image_data_param { source: "images.txt" batch_size: 7 shuffle: true }
      transform_param { crop_size: 8 mixup_alpha: 1 })"));
  TestNet alone(net, with_loader_threads(1, make_context("cpu")), split_batches());
  const Batches expected = read_batches(alone, 4);
  const Index skipped = alone.runner.loader().report_skipped();
  BOOST_TEST(skipped >= 2 * 4);
  BOOST_TEST(std::ranges::count(expected.labels, 1) + std::ranges::count(expected.labels, 4) == 0);
  for (const int count : {2, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      TestNet test(net, with_loader_threads(3, make_context("cpu", ranks)), split_batches());
      BOOST_TEST((read_batches(test, 4) == expected));
      BOOST_TEST(test.runner.loader().report_skipped() == skipped);
    });
  }
}

BOOST_DATA_TEST_CASE(each_rank_takes_an_image_of_its_own_size, available_devices(), device) {
  const DataSets sets;
  const std::string layer =
      data_layer("SegData", R"(seg_data_param { source: "pairs.txt" shuffle: true }
      transform_param { scale_ratios: [0.5, 2] stride: 4 mirror: true })");
  const Batches expected = read_batches(layer, 12, proto::TRAIN, device);
  for (const int count : {2, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      TestNet test(parse_net(layer), with_loader_threads(2, make_context(device, ranks)));
      const Batches batches = read_batches(test, 12 / count);
      BOOST_TEST((batches.data == expected.data && batches.labels == expected.labels));
    });
  }
}

BOOST_DATA_TEST_CASE(mixed_samples_train_alike, available_devices(), device) {
  const SmoothProject project;
  project.replace("mirror: true", "mirror: true mixup_alpha: 0.8 cutmix_alpha: 1");
  const SolverConfig config = project.config("global_batch_size: 13");
  const Run alone = train(config, make_context(device));
  on_ranks(3, [&](ProcessGroup& ranks) {
    BOOST_TEST(distance(train(config, make_context(device, ranks)), alone) <= 1e-5);
  });
}

BOOST_AUTO_TEST_CASE(hdf5_output_holds_the_stream_in_order) {
  const DataSets sets;
  const NetDescription net = parse_net(DataSets::layers().at("rgb") + R"(layer { type: "HDF5Output"
      bottom: ["data", "label"] hdf5_output_param { file_name: "out/all.h5" } })");
  for (const int count : {1, 3}) {
    on_ranks(count, [&](ProcessGroup& ranks) {
      std::optional<TestNet> test(
          std::in_place, net, with_loader_threads(2, make_context("cpu", ranks)), split_batches());
      const Batches batches = read_batches(*test, 3);
      test.reset();
      if (!ranks.is_root()) return;
      const Hdf5File file("out/all.h5");
      expect_close(file.read("data"), {{15, 6, 8, 8}, batches.data}, 0);
      expect_close(file.read("label"), {{15, 1, 1, 1}, batches.labels}, 0);
    });
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
