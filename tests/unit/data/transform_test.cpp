#include "data/transform.h"

#include <numeric>
#include <set>

#include "data/color_jitter.h"
#include "formats/caffe/blob.h"
#include "io/file.h"
#include "support/data_sets.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

using Outcomes = std::set<std::vector<float>>;

proto::TransformationParameter transform_settings(const std::string& text) {
  proto::TransformationParameter config;
  parse_prototxt(text, "transform_param", config);
  return config;
}

Image counting_image(Size size, Index channels) {
  Image image(size, channels);
  std::iota(image.values.begin(), image.values.end(), 1);
  return image;
}

// Everything that a few hundred passes through the loader and the device make of one image.
Outcomes outcomes_of(const Image& image, const std::string& settings, const std::string& device,
                     proto::Phase phase = proto::TRAIN) {
  save_image("a.png", image);
  write_file("list.txt", "a.png 0");
  const Batches batches = read_batches(
      data_layer(
          "ImageData",
          fmt::format("image_data_param {{ source: 'list.txt' batch_size: 300 is_color: {} }} "
                      "transform_param {{ {} }}",
                      image.channels == 3, settings)),
      1, phase, device);
  Outcomes outcomes;
  for (auto at = batches.data.begin(); at != batches.data.end(); at += batches.shape.count())
    outcomes.emplace(at, at + batches.shape.count());
  return outcomes;
}

// Top, left, height and width.
std::set<std::array<Index, 4>> regions_of(const std::string& settings, Size image,
                                          bool training = true) {
  const auto config = transform_settings(settings);
  std::set<std::array<Index, 4>> regions;
  for (std::uint64_t i = 0; i < 3000; ++i) {
    Rng rng({i});
    const ImageRegion from = choose_crop(config, training, image, rng).resampling.from;
    regions.insert({from.top, from.left, from.size.height, from.size.width});
  }
  return regions;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(transform)

BOOST_DATA_TEST_CASE(training_takes_every_crop_both_ways_round, available_devices(), device) {
  const Scratch scratch;
  BOOST_TEST((outcomes_of(counting_image({3, 3}, 1), "crop_size: 2 mirror: true", device) ==
              Outcomes{{1, 2, 4, 5},
                       {2, 1, 5, 4},
                       {2, 3, 5, 6},
                       {3, 2, 6, 5},
                       {4, 5, 7, 8},
                       {5, 4, 8, 7},
                       {5, 6, 8, 9},
                       {6, 5, 9, 8}}));
}

BOOST_DATA_TEST_CASE(the_mean_image_follows_the_crop_the_mirror_and_the_colours,
                     available_devices(), device) {
  const Scratch scratch;
  const Image image = counting_image({5, 7}, 3);
  write_file("mean", to_proto({{1, 3, 5, 7}, planes_of(image)}).SerializeAsString());
  for (const std::string more : {"", "rgb: true", "pad: 2"}) {
    BOOST_TEST((outcomes_of(image, "mean_file: 'mean' crop_size: 4 mirror: true " + more, device) ==
                Outcomes{std::vector<float>(48)}),
               more);
  }
  expect_error(
      [&] {
        outcomes_of(counting_image({6, 7}, 3), "mean_file: 'mean' crop_size: 4", device);
      },
      {"3x5x7", "3x6x7"});
}

BOOST_AUTO_TEST_CASE(a_square_mean_image_serves_a_resized_image_that_is_not) {
  const Scratch scratch;
  write_file("mean", to_proto(Tensor({1, 1, 4, 4}, 9)).SerializeAsString());
  BOOST_TEST((outcomes_of(Image({8, 20}, 1), "mean_file: 'mean' resize_shorter: 4 crop_size: 2",
                          "cpu") == Outcomes{{-9, -9, -9, -9}}));
}

BOOST_DATA_TEST_CASE(channels_are_ordered_and_normalised, available_devices(), device) {
  const Scratch scratch;
  BOOST_TEST((outcomes_of(counting_image({1, 2}, 3),
                          "rgb: true mean_value: [1, 0, 2] std_value: [2, 4, 8] scale: 8",
                          device) == Outcomes{{8, 20, 4, 10, -1, 2}}));
}

BOOST_DATA_TEST_CASE(padding_is_black_and_only_for_training, available_devices(), device) {
  const Scratch scratch;
  const Image image = counting_image({2, 2}, 1);
  const Outcomes outcomes = outcomes_of(image, "pad: 1 mean_value: 10", device);
  BOOST_TEST(outcomes.size() == 9U);
  BOOST_TEST((outcomes.contains({-10, -10, -10, -9}) && outcomes.contains({-7, -6, -10, -10})));
  BOOST_TEST((outcomes_of(image, "pad: 1", device, proto::TEST) == Outcomes{{1, 2, 3, 4}}));
}

BOOST_AUTO_TEST_CASE(mirrored_flow_points_the_other_way) {
  const Scratch scratch;
  BOOST_TEST((outcomes_of(counting_image({1, 2}, 3), "mirror: true is_flow: true", "cpu") ==
              Outcomes{{1, 4, 2, 5, 3, 6}, {251, 254, 5, 2, 249, 252}}));
}

BOOST_AUTO_TEST_CASE(center_crop_holds_in_training) {
  BOOST_TEST((regions_of("crop_size: 224 center_crop: true", {256, 340}) ==
              std::set<std::array<Index, 4>>{{16, 58, 224, 224}}));
}

BOOST_AUTO_TEST_CASE(fixed_and_multi_scale_crops_are_those_of_the_fork) {
  using Regions = std::set<std::array<Index, 4>>;
  BOOST_TEST(
      (regions_of("crop_size: 224 fix_crop: true", {256, 340}) == Regions{{0, 0, 224, 224},
                                                                          {0, 116, 224, 224},
                                                                          {32, 0, 224, 224},
                                                                          {32, 116, 224, 224},
                                                                          {16, 58, 224, 224}}));
  BOOST_TEST(regions_of("crop_size: 224 fix_crop: true more_fix_crop: true", {256, 340}).size() ==
             13U);
  std::set<std::pair<Index, Index>> sizes;
  for (const auto& region : regions_of("crop_size: 226 multi_scale: true", {256, 340}))
    sizes.emplace(region[2], region[3]);
  const std::set<std::pair<Index, Index>> expected{{256, 256}, {256, 226}, {226, 256}, {226, 226},
                                                   {226, 192}, {192, 226}, {192, 192}, {192, 168},
                                                   {168, 192}, {168, 168}};
  BOOST_TEST((sizes == expected));
  BOOST_TEST((regions_of("crop_size: 224 multi_scale: true fix_crop: true", {256, 340}, false) ==
              Regions{{16, 58, 224, 224}}));
  BOOST_TEST((regions_of("crop_size: 9 original_image: true", {100, 150}, false) ==
              Regions{{7, 10, 84, 126}}));
}

BOOST_AUTO_TEST_CASE(random_resized_crops_cover_their_ranges) {
  for (const auto& [settings, range] :
       {std::pair{"random_resized_crop {}", BoxRange{0.08, 1, 0.75, 4.0 / 3}},
        {"original_image: true", {0.6, 1, 0.8, 1.25}}}) {
    std::set<double> areas;
    std::set<double> aspects;
    for (const auto& [top, left, height, width] :
         regions_of(fmt::format("crop_size: 8 {}", settings), {500, 500})) {
      BOOST_TEST_REQUIRE((top >= 0 && left >= 0 && top + height <= 500 && left + width <= 500));
      areas.insert(static_cast<double>(height * width) / 250'000);
      aspects.insert(static_cast<double>(width) / static_cast<double>(height));
    }
    BOOST_TEST(std::abs(*areas.begin() - range.least_area) < 0.01);
    BOOST_TEST(*areas.rbegin() > 0.97);
    BOOST_TEST(std::abs(*aspects.begin() - range.least_aspect) < 0.01);
    BOOST_TEST(std::abs(*aspects.rbegin() - range.most_aspect) < 0.01);
  }
  BOOST_TEST(regions_of("crop_size: 8 random_resized_crop {}", {3, 900}).contains({0, 448, 3, 4}));
}

BOOST_AUTO_TEST_CASE(a_test_takes_the_centre_of_the_resized_image) {
  const Scratch scratch;
  const Image image = pattern_image({20, 31}, 3, 1);
  for (const auto& [settings, filter] : {std::pair{"", Filter::AntialiasedBilinear},
                                         {"antialias: false", Filter::Bilinear},
                                         {"interpolation: BICUBIC", Filter::AntialiasedBicubic}}) {
    const Image expected = resample(image, {{0, 0, image.size}, {8, 12}, {1, 3, {6, 6}}, filter});
    BOOST_TEST(
        (outcomes_of(
             image,
             fmt::format("resize_shorter: 8 crop_size: 6 random_resized_crop {{}} {}", settings),
             "cpu", proto::TEST) == Outcomes{planes_of(expected)}),
        settings);
  }
}

BOOST_AUTO_TEST_CASE(each_colour_change_has_its_formula_and_range) {
  // Of a blue-green-red pixel beside a black one: the least and the most that each channel becomes.
  const auto ranges = [](const std::string& settings) {
    const auto config = transform_settings("color_jitter { " + settings + " }").color_jitter();
    std::vector<float> ends{255, 0, 255, 0, 255, 0};
    for (std::uint64_t i = 0; i < 5000; ++i) {
      Image image({1, 2}, 3);
      image.values = {40, 40, 160, 0, 0, 0};
      Rng rng({i});
      jitter_colors(image, true, config, rng);
      for (int k = 0; k < 3; ++k) {
        ends[2 * k] = std::min<float>(ends[2 * k], image.values[k]);
        ends[2 * k + 1] = std::max<float>(ends[2 * k + 1], image.values[k]);
      }
    }
    return ends;
  };
  // The pixel's luma is 75.9, and the image's half of that.
  expect_close(ranges("brightness: 0.5"), {20, 60, 20, 60, 80, 240}, 0);
  expect_close(ranges("contrast: 0.5"), {39, 41, 39, 41, 99, 221}, 0);
  expect_close(ranges("saturation: 0.5"), {22, 58, 22, 58, 118, 202}, 0);
  expect_close(ranges("hue: 0.125"), {40, 130, 40, 130, 160, 160}, 0);
  expect_close(ranges("hue: 0.5"), {40, 160, 40, 160, 40, 160}, 0);
}

BOOST_DATA_TEST_CASE(erasing_clears_one_box_after_normalising, available_devices(), device) {
  const Scratch scratch;
  const Image image = counting_image({5, 13}, 3);
  const Outcomes outcomes = outcomes_of(image,
                                        "mean_value: 300 random_erasing { min_area: 0.1385 "
                                        "max_area: 0.1385 min_aspect: 1 max_aspect: 1 }",
                                        device);
  BOOST_TEST(outcomes.size() > 25U);
  std::set<Index> zeros;
  for (const std::vector<float>& values : outcomes) {
    zeros.insert(std::ranges::count(values, 0));
    const Index first = std::ranges::find(values, 0) - values.begin();
    if (first < 65) BOOST_TEST(values[2 * 65 + first + 2 * 13 + 2] == 0);
  }
  BOOST_TEST((zeros == std::set<Index>{0, 27}));
}

// The images are black and white, so a mixture's mean is the weight that the label 1 must have.
BOOST_DATA_TEST_CASE(the_loss_weights_labels_as_the_images_are_mixed,
                     boost::unit_test::data::make(available_devices()) *
                         (std::vector{"mixup_alpha", "cutmix_alpha"}),
                     device, field) {
  const Scratch scratch;
  Image image({9, 11}, 3);
  save_image("0.png", image);
  std::ranges::fill(image.values, 1);
  save_image("1.png", image);
  write_file("list.txt", "0.png 0\n1.png 1");
  const std::string source = data_layer(
      "ImageData",
      fmt::format(
          "image_data_param {{ source: 'list.txt' batch_size: 41 }} transform_param {{ {}: 1 }}",
          field));
  TestNet test(source + input("scores", {41, 2}) +
                   "layer { type: 'SoftmaxWithLoss' bottom: ['scores', 'label'] top: 'loss' }",
               device);
  const Tensors results = test.backward({{"scores", Tensor({41, 2})}});
  std::set<float> shares;
  for (Index i = 0; i < 41; ++i) {
    const auto pixels = results.at("data").values.begin() + i * 297;
    const float white = std::reduce(pixels, pixels + 297) / 297;
    BOOST_TEST(std::abs(41 * results.at("d scores").values[2 * i + 1] - (0.5 - white)) < 1e-5);
    shares.insert(white);
  }
  BOOST_TEST(shares.size() > 20U);
  expect_error(
      [&] { TestNet(source + "layer { type: 'HingeLoss' bottom: ['data', 'label'] }", device); },
      {"HingeLoss", "mixed images"});
}

BOOST_AUTO_TEST_CASE(settings_that_make_no_sense_are_refused) {
  for (const char* settings :
       {"multi_scale: true", "crop_size: 8 multi_scale: true random_resized_crop {}",
        "crop_size: 99999", "crop_size: 8 multi_scale: true scale_ratios: 1.5",
        "crop_size: 8 random_resized_crop { min_area: 2 }", "std_value: 0", "mixup_alpha: -1",
        "mix_probability: nan", "color_jitter { hue: 1 }", "random_erasing { min_aspect: 0 }",
        "force_color: true force_gray: true"}) {
    BOOST_CHECK_THROW(Transform(transform_settings(settings), true), Error);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
