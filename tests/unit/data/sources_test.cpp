#include <numeric>
#include <random>
#include <set>

#include "data/datasets/image_files.h"
#include "data/images/resample.h"
#include "formats/caffe/blob.h"
#include "formats/database.h"
#include "formats/database_writer.h"
#include "io/file.h"
#include "support/data_sets.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

Image flat_image(Size size, Index channels, int level) {
  Image image(size, channels);
  std::ranges::fill(image.values, level);
  return image;
}

// A clip whose frame n has the value 10 n, plus the channel.
void write_numbered_clip(int frames) {
  for (int frame = 1; frame <= frames; ++frame) {
    Image image({1, 1}, 3);
    std::iota(image.values.begin(), image.values.end(), 10 * frame);
    save_image(fmt::format("clip/{}.png", frame), image);
  }
  write_file("clip.txt", fmt::format("clip {} 0", frames));
}

std::set<std::vector<float>> stacks_of(const std::string& setup, proto::Phase phase) {
  const Batches batches = read_batches(
      data_layer("VideoData", fmt::format("video_data_param {{ source: 'clip.txt' batch_size: 100 "
                                          "modality: RGB name_pattern: '%d.png' {} }}",
                                          setup)),
      1, phase);
  std::set<std::vector<float>> stacks;
  for (auto at = batches.data.begin(); at != batches.data.end(); at += batches.shape.count())
    stacks.emplace(at, at + batches.shape.count());
  return stacks;
}

std::map<fs::path, fs::file_time_type> contents_of(const fs::path& folder) {
  std::map<fs::path, fs::file_time_type> times;
  for (const auto& entry : fs::directory_iterator(folder)) times[entry] = entry.last_write_time();
  return times;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(sources)

BOOST_DATA_TEST_CASE(batches_are_those_of_caffe,
                     boost::unit_test::data::make(available_devices()) *
                         entries_of("golden/files/read"),
                     device, name) {
  const WorkingDirectory in_case(data_folder() / "golden/files/read" / name);
  const Tensor data = read_npy("out.data.npy");
  const Batches batches =
      read_batches(read_text("net.prototxt"), static_cast<int>(data.shape[0]), proto::TEST, device);
  BOOST_TEST((batches.shape == data.shape.slice(2, data.shape.rank())));
  BOOST_TEST_REQUIRE(batches.data.size() == data.values.size());
  const float levels =
      std::set<std::string>{"force_gray", "image_data_resized", "jpeg_lmdb"}.contains(name) ? 2 : 0;
  for (std::size_t i = 0; i < data.values.size(); ++i)
    BOOST_TEST_REQUIRE(std::abs(batches.data[i] - data.values[i]) <= levels);
  expect_close(batches.labels, read_npy("out.label.npy").values, 0);
}

BOOST_AUTO_TEST_CASE(each_epoch_covers_the_set_anew_also_within_one_batch) {
  const DataSets sets;
  for (const auto& [name, layer] : DataSets::layers()) {
    if (name == "windows") continue;  // Its two groups have epochs of their own.
    TestNet test(layer, "cpu", {.net = {.global_batch = 5 * DataSets::kSamples}});
    std::vector<float> labels = read_batches(test, 1).labels;
    if (name == "segmentation") {  // The centre of a map is never padding.
      for (std::size_t i = 0; i < labels.size() / 64; ++i) labels[i] = labels[64 * i + 27];
    }
    std::set<std::vector<float>> epochs;
    for (auto at = labels.begin(); epochs.size() < 5 && at < labels.begin() + 35; at += 7) {
      epochs.emplace(at, at + 7);
      BOOST_TEST(std::set(at, at + 7).size() == 7U, name);
    }
    BOOST_TEST(epochs.size() == 5U, name);
  }
}

BOOST_AUTO_TEST_CASE(a_late_start_reads_no_earlier_sample) {
  const DataSets sets;
  fs::remove("classes/0/a.jpg");
  TestNet test(data_layer("ImageData",
                          "image_data_param { source: 'images.txt' batch_size: 3 } "
                          "transform_param { crop_size: 8 }"),
               "cpu");
  test.runner.loader().seek(Index{7'000'000'000'000} + 2);
  expect_close(read_batches(test, 1).labels, {2, 3, 4}, 0);
}

BOOST_DATA_TEST_CASE(a_database_is_read_by_many_and_never_written, (std::vector{"lmdb", "leveldb"}),
                     name) {
  const DataSets sets;
  const auto before = contents_of(name);
  std::string room;
  const auto first = open_database(name);
  const std::string record(first->record(6, room));
  BOOST_TEST(open_database(name)->record(6, room) == record);
  BOOST_TEST((contents_of(name) == before));
  expect_error([&] { open_database(name, name == std::string("lmdb") ? "leveldb" : "lmdb"); },
               {"backend of", name});
}

BOOST_AUTO_TEST_CASE(a_folder_gives_labels_by_name_and_passes_over_litter) {
  const Scratch scratch;
  save_image("set/zebra/deep/1.png", flat_image({1, 1}, 1, 30));
  save_image("set/ant/b.png", flat_image({1, 1}, 3, 20));
  save_image("set/ant/a.png", flat_image({1, 1}, 3, 10));
  fs::rename("set/ant/a.png", "set/ant/a.PNG");
  fs::create_directory("set/empty");
  fs::create_directory("set/.ipynb_checkpoints");
  write_file("set/ant/._b.png", "resource fork");
  write_file("set/ant/Thumbs.db", "thumbnails");
  fs::create_directory_symlink("..", "set/zebra/deep/up");
  fs::create_directory_symlink("..", "set/zebra/all");
  const auto layer = [](const char* source) {
    return data_layer("ImageData",
                      fmt::format("image_data_param {{ source: '{}' batch_size: 3 }}", source));
  };
  const Batches batches = read_batches(layer("set"), 1, proto::TEST);
  expect_close(batches.data, {10, 10, 10, 20, 20, 20, 30, 30, 30}, 0);
  expect_close(batches.labels, {0, 0, 2}, 0);
  expect_error([&] { read_batches(layer("set/ant"), 1); }, {"set/ant", "Give each class a folder"});
}

BOOST_AUTO_TEST_CASE(a_class_comes_before_those_whose_names_it_begins) {
  const Scratch scratch;
  for (const char* name : {"cat-like", "cat", "cat 2"})
    save_image(fmt::format("set/{}/a.png", name), flat_image({1, 1}, 1, 0));
  BOOST_TEST(open_image_folder("set")->class_labels()->names() ==
             (std::vector<std::string>{"cat", "cat 2", "cat-like"}));
}

BOOST_AUTO_TEST_CASE(shards_give_what_their_files_give) {
  const DataSets sets;
  const auto read = [](const std::string& source) {
    return read_batches(data_layer("ImageData",
                                   "transform_param { crop_size: 9 } image_data_param "
                                   "{ batch_size: 7 source: '" +
                                       source + "' }"),
                        1, proto::TEST);
  };
  std::string list;
  for (int i = 0; i < DataSets::kSamples; ++i) list += fmt::format("members/{0}.png {0}\n", i);
  write_file("members.txt", list);
  for (const char* pattern : {"part-{0..1}.tar", "part-{0,1}.tar", "part-*.tar"})
    BOOST_TEST((read(pattern) == read("members.txt")), pattern);

  expect_error([&] { read("part-{0..2}.tar"); }, {"no archive part-2.tar"});
  BOOST_TEST_REQUIRE(std::system("tar cf bare.tar members/0.png && tar czf packed.tar members") ==
                     0);
  expect_error([&] { read("bare.tar"); }, {"members/0.png has no .cls"});
  expect_error([&] { read("packed.tar"); }, {"packed.tar", "is compressed", "convert_imageset"});
  for (const int bytes : {700, 1024}) {
    fs::copy_file("part-1.tar", "short.tar", fs::copy_options::overwrite_existing);
    fs::resize_file("short.tar", bytes);
    expect_error([&] { read("short.tar"); }, {"short.tar", "whole tar file"});
  }
}

BOOST_AUTO_TEST_CASE(shards_lose_no_sample_to_dots_or_links) {
  const DataSets sets;
  const auto labels_after = [](const std::string& command) {
    BOOST_TEST_REQUIRE(std::system(("cd members && " + command).c_str()) == 0);
    return read_batches(data_layer("ImageData",
                                   "transform_param { crop_size: 9 } image_data_param "
                                   "{ batch_size: 4 source: 'odd.tar' }"),
                        1, proto::TEST)
        .labels;
  };
  expect_close(labels_after("ln 0.png cat.1.png && cp 5.cls cat.1.CLS && ln 0.cls 1.cls -f && cp "
                            "2.png 0.depth.png && "
                            "tar cf ../odd.tar 0.* cat.1.* 1.*"),
               {0, 5, 0, 0}, 0);
  expect_error([&] { labels_after("ln -s 0.png 9.png && tar cf ../odd.tar 0.* 9.png"); },
               {"9.png", "--dereference"});
}

BOOST_AUTO_TEST_CASE(a_leveldb_is_not_compacted_into_copies) {
  const Scratch scratch;
  DatabaseWriter writer("large", "leveldb");
  std::mt19937 random(1);
  std::string noise(1 << 16, '\0');
  for (char& byte : noise) byte = static_cast<char>(random());
  for (int i = 0; i < 400; ++i) writer.put(std::to_string(random()), noise);
  writer.finish();
  fs::create_directory("views");
  setenv("TMPDIR", "views", 1);
  const auto database = open_database("large");
  unsetenv("TMPDIR");
  std::string room;
  for (int i = 0; i < 8000; ++i) BOOST_TEST_REQUIRE((database->record(i % 400, room) == noise));
  std::uintmax_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator("views"))
    bytes += entry.is_regular_file() && !entry.is_symlink() ? entry.file_size() : 0;
  BOOST_TEST(bytes < 9U << 20);  // The logs that were not yet tables, of 4 MiB each.
}

BOOST_AUTO_TEST_CASE(a_long_run_of_bad_samples_at_the_start_can_be_skipped) {
  const DataSets sets;
  std::string list;
  for (int i = 0; i < 3000; ++i) list += i < 1500 ? "gone.png 0\n" : "members/1.png 1\n";
  write_file("list.txt", list);
  expect_close(
      read_batches(
          data_layer("ImageData", "skip_unreadable: true image_data_param { source: 'list.txt' }"),
          2)
          .labels,
      {1, 1}, 0);
}

BOOST_AUTO_TEST_CASE(an_image_that_the_net_cannot_take_is_named) {
  const DataSets sets;
  TestNet test(data_layer("ImageData", "image_data_param { source: 'classes' shuffle: false }") +
                   "layer { type: 'InnerProduct' bottom: 'data' top: 'fc' inner_product_param { "
                   "num_output: 1 } }",
               "cpu");
  const std::vector<std::string> lines = test.runner.loader().find_bad_samples();
  BOOST_TEST_REQUIRE(lines.size() == 6U);
  expect_mentions(lines[0], {"classes/1/a.png", "InnerProduct"});
  expect_error([&] { read_batches(test, 2); }, {"classes/1/a.png gives 3x23x29", "InnerProduct"});
}

BOOST_AUTO_TEST_CASE(segments_start_where_the_fork_starts_them) {
  using Stacks = std::set<std::vector<float>>;
  const Scratch scratch;
  write_numbered_clip(7);
  const std::string gray = "grayscale: true num_segments: 2 new_length: 2";
  BOOST_TEST((stacks_of(gray, proto::TRAIN) ==
              Stacks{{11, 21, 41, 51}, {11, 21, 51, 61}, {21, 31, 41, 51}, {21, 31, 51, 61}}));
  BOOST_TEST((stacks_of(gray, proto::TEST) == Stacks{{21, 31, 51, 61}}));
  BOOST_TEST((stacks_of("grayscale: true num_segments: 4 new_length: 2", proto::TRAIN) ==
              Stacks{{11, 21, 11, 21, 11, 21, 11, 21}}));
}

BOOST_AUTO_TEST_CASE(the_3d_fields_order_and_thin_the_frames) {
  using Stacks = std::set<std::vector<float>>;
  const Scratch scratch;
  write_numbered_clip(4);
  BOOST_TEST((stacks_of("length_first: true new_length: 4 step: 2", proto::TRAIN) ==
              Stacks{{10, 30, 11, 31, 12, 32}}));
  BOOST_TEST((stacks_of("grayscale: true new_length: 4 step: 2 rand_step: true", proto::TRAIN) ==
              Stacks{{11, 31}, {11, 41}, {21, 31}, {21, 41}}));
  BOOST_TEST((stacks_of("grayscale: true length_first: true new_length: 3 num_segments: 2",
                        proto::TRAIN) == Stacks{{11, 21, 31, 31, 41, 41}}));
}

BOOST_DATA_TEST_CASE(labels_stay_with_their_pixels_and_padding_is_ignored, available_devices(),
                     device) {
  const Scratch scratch;
  Image labels({6, 9}, 1);
  std::iota(labels.values.begin(), labels.values.end(), 1);
  save_image("the labels.png", labels);
  save_image("an image.png", labels);
  write_file("pairs.txt", "an image.png the labels.png");
  const Batches batches = read_batches(data_layer("SegData", R"(
      seg_data_param { source: "pairs.txt" batch_size: 40 ignore_label: -1 }
      transform_param { crop_size: 8 mirror: true mean_value: 100 })"),
                                       1, proto::TRAIN, device);
  std::set<float> corners;
  for (std::size_t i = 0; i < batches.labels.size(); ++i) {
    const float label = batches.labels[i];
    BOOST_TEST_REQUIRE((label == -1) == (i % 64 >= 48));
    BOOST_TEST_REQUIRE(batches.data[i / 64 * 192 + i % 64] == (label < 0 ? 0 : label - 100));
    if (i % 64 == 0) corners.insert(label);
  }
  BOOST_TEST((corners == std::set<float>{1, 2, 8, 9}));
}

BOOST_AUTO_TEST_CASE(seg_data_scales_rounds_caps_and_balances) {
  const Scratch scratch;
  Image labels({10, 40}, 1);
  for (Index row = 0; row < 10; ++row) std::fill_n(labels.at(row), 20, 3);
  save_image("a.png", labels);
  write_file("pairs.txt", "a.png a.png");
  const auto read = [](const std::string& source, const std::string& transform) {
    return read_batches(
        data_layer(
            "SegData",
            fmt::format("seg_data_param {{ source: 'pairs.txt' {} }} transform_param {{ {} }}",
                        source, transform)),
        50);
  };
  const Batches scaled =
      read("", "scale_ratios: [1.5, 1.5] stride: 4 upper_height: 99 upper_width: 50");
  BOOST_TEST((scaled.shape == Shape{3, 12, 50}));
  BOOST_TEST((std::set(scaled.labels.begin(), scaled.labels.end()) == std::set<float>{0, 3}));
  const auto dominated = [&](const char* source) {
    const std::vector<float> maps = read(source, "upper_size: 10").labels;
    int count = 0;
    for (auto map = maps.begin(); map != maps.end(); map += 100)
      count += std::abs(std::count(map, map + 100, 3) - 50) > 30 ? 1 : 0;
    return count;
  };
  BOOST_TEST(dominated("") > 30);
  BOOST_TEST(dominated("balance: true") < 10);
}

BOOST_AUTO_TEST_CASE(windows_keep_their_share_and_their_context) {
  const Scratch scratch;
  const Image image = pattern_image({8, 8}, 3, 0);
  save_image("a.png", image);
  write_file("windows.txt",
             "# 0\na.png\n3\n8\n8\n4\n1 .9 0 0 3 3\n2 .6 0 0 3 3\n3 .4 0 0 3 3\n4 .1 0 0 3 3\n");
  write_file("mean", to_proto(Tensor({1, 3, 11, 11}, 1000)).SerializeAsString());
  const Batches batches = read_batches(data_layer("WindowData", R"(
      window_data_param { source: "windows.txt" batch_size: 10 fg_fraction: 0.2 bg_threshold: 0.3 context_pad: 2 }
      transform_param { crop_size: 9 mean_file: "mean" })"),
                                       3);
  for (auto batch = batches.labels.begin(); batch != batches.labels.end(); batch += 10)
    BOOST_TEST(
        (std::multiset(batch, batch + 10) == std::multiset<float>{0, 0, 0, 0, 0, 0, 0, 0, 1, 2}));
  // The window grows to the pixels from -2 to 6, of which the image lacks the first two.
  for (Index i = 0; i < 81; ++i) {
    const bool inside = i / 9 >= 2 && i % 9 >= 2;
    BOOST_TEST(batches.data[i] == (inside ? *image.at(i / 9 - 2, i % 9 - 2) - 1000 : 0));
  }
}

BOOST_DATA_TEST_CASE(memory_data_goes_round_the_arrays_that_it_is_given, available_devices(),
                     device) {
  TestNet test(data_layer("MemoryData",
                          "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 2 }"),
               device);
  expect_error([&] { read_batches(test, 1); }, {"layer \"data\"", "no samples"});
  expect_error(
      [&] {
        test.runner.loader().set_arrays("data", Tensor({3, 2}), Tensor({3}));
      },
      {"1x1x2", "3x2"});
  test.runner.loader().set_arrays("data", {{3, 1, 1, 2}, {1, 2, 3, 4, 5, 6}}, {{3}, {7, 8, 9}});
  const Batches batches = read_batches(test, 2);
  expect_close(batches.data, {1, 2, 3, 4, 5, 6, 1, 2}, 0);
  expect_close(batches.labels, {7, 8, 9, 7}, 0);
  test.runner.loader().set_arrays("data", {{1, 1, 1, 2}, {0, 1}}, Tensor({1}, 5));
  expect_close(read_batches(test, 1).labels, {5, 5}, 0);
}

BOOST_AUTO_TEST_CASE(images_of_two_sizes_need_a_batch_of_one) {
  const DataSets sets;
  const auto read = [](int batch) {
    return read_batches(
        data_layer("ImageData",
                   fmt::format("image_data_param {{ source: 'images.txt' batch_size: {} "
                               "skip_unreadable: true }}",
                               batch)),
        2);
  };
  BOOST_TEST((read(1).shape == Shape{3, 23, 29}));
  expect_error([&] { read(2); }, {"images.txt:2", "3x23x29", "3x20x30", "crop_size"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
