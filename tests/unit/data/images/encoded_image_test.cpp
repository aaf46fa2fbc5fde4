#include "data/images/encoded_image.h"

#include <tiff.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

#include "support/expect.h"
#include "unit/data/images/image_files.h"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

void expect_pixels(const std::string& file, Colors colors, const Image& expected, int levels = 0) {
  const EncodedImage encoded(file, colors);
  BOOST_TEST((encoded.size() == expected.size));
  BOOST_TEST(encoded.channels() == expected.channels);
  BOOST_TEST(largest_difference(encoded.decode(), expected) <= levels);
}

// Grey waves, which rise by up to 8 levels from one pixel to the next.
Image wavy_image(Size size) {
  Image image(size, 3);
  for (Index y = 0; y < size.height; ++y) {
    for (Index x = 0; x < size.width; ++x) {
      const double level = 128 + 60 * std::sin(x * 2.0 / 15) + 60 * std::sin(y * 2.0 / 15);
      std::fill_n(image.at(y, x), 3, std::lround(level));
    }
  }
  return image;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(images)

BOOST_DATA_TEST_CASE(lossless_formats_give_back_their_pixels,
                     (std::vector{"png"s, "webp"s, "bmp"s}), format) {
  const Image color = noise_image({13, 7}, 3);
  const Image gray = noise_image({13, 7}, 1);
  expect_pixels(encode_image(color, format), Colors::Stored, color);
  expect_pixels(encode_image(gray, format), Colors::Gray, gray);
  expect_pixels(encode_image(gray, format), Colors::Labels, gray);

  const std::string primaries =
      encode_image(image_of({1, 3}, 3, {100, 0, 0, 0, 200, 0, 0, 0, 50}), format);
  expect_pixels(primaries, Colors::Gray, image_of({1, 3}, 1, {11, 117, 15}), 1);
  expect_error([&] { EncodedImage(primaries, Colors::Labels).decode(); },
               {"grey or palette", "RGB (0, 0, 100)"});

  const auto resampling = Resampling::resize({2, 1, {9, 5}}, {4, 8}, Filter::Bicubic);
  const std::string file = encode_image(color, format);
  BOOST_TEST(largest_difference(EncodedImage(file, Colors::Bgr).decode(resampling),
                                resample(color, resampling)) == 0);
}

BOOST_AUTO_TEST_CASE(a_jpeg_gives_back_nearly_its_pixels) {
  const Image image = wavy_image({40, 50});
  expect_pixels(encode_image(image, "jpg"), Colors::Stored, image, 3);
  const std::string gray = encode_image(image_of({1, 1}, 1, {90}), "jpeg");
  expect_pixels(gray, Colors::Stored, image_of({1, 1}, 1, {90}));
  expect_pixels(gray, Colors::Bgr, image_of({1, 1}, 3, {90, 90, 90}));
  const std::string inks = jpeg_file(image_of({1, 1}, 4, {255, 128, 0, 200}));
  expect_pixels(inks, Colors::Stored, image_of({1, 1}, 3, {0, 100, 200}), 2);
}

BOOST_AUTO_TEST_CASE(encoding_refuses_what_a_format_cannot_hold) {
  const Image wide({1, 70000}, 1);
  expect_error([&] { encode_image(wide, "jpg"); }, {"65500", "use PNG"});
  expect_error([&] { encode_image(wide, "webp"); }, {"16383", "use PNG"});
  expect_error([&] { encode_image(wide, "gif"); }, {"\"gif\"", "png"});
  expect_error([&] { encode_image(wide, "tif"); }, {"\"tif\"", "png"});
  expect_error([] { encode_image(Image({2, 2}, 2), "png"); }, {"2 channels"});
}

BOOST_AUTO_TEST_CASE(png_labels_are_indices_or_unscaled_levels) {
  const std::string indexed = png_file({1, 3}, 2, 3, "\0\x84"s, "\1\2\3\4\5\6\7\10\11");
  expect_pixels(indexed, Colors::Labels, image_of({1, 3}, 1, {2, 0, 1}));
  expect_pixels(indexed, Colors::Stored, image_of({1, 3}, 3, {9, 8, 7, 3, 2, 1, 6, 5, 4}));

  const std::string narrow = png_file({1, 3}, 2, 0, "\0\x84"s);
  expect_pixels(narrow, Colors::Labels, image_of({1, 3}, 1, {2, 0, 1}));
  expect_pixels(narrow, Colors::Stored, image_of({1, 3}, 1, {170, 0, 85}));

  expect_pixels(png_file({1, 2}, 16, 0, "\0\0\7\0\xff"s), Colors::Labels,
                image_of({1, 2}, 1, {7, 255}));
  expect_pixels(png_file({1, 1}, 16, 6, "\0\0\7\0\7\0\7\xff\xff"s), Colors::Labels,
                image_of({1, 1}, 1, {7}));
  const std::string wide = png_file({1, 2}, 16, 0, "\0\0\7\1\4"s);
  expect_pixels(wide, Colors::Stored, image_of({1, 2}, 1, {0, 1}));
  expect_error([&] { EncodedImage(wide, Colors::Labels).decode(); }, {"260", "255"});
}

BOOST_AUTO_TEST_CASE(bmp_has_palettes_runs_and_bit_fields) {
  const std::string palette = "\1\2\3\0\4\5\6\0\7\10\11\0"s;
  const std::string rows = "\x20\0\0\0\x10\0\0\0"s;
  expect_pixels(bmp_file({2, 1}, 4, 0, palette, rows), Colors::Stored,
                image_of({2, 1}, 3, {4, 5, 6, 7, 8, 9}));
  expect_pixels(bmp_file({-2, 1}, 4, 0, palette, rows), Colors::Labels,
                image_of({2, 1}, 1, {2, 1}));
  expect_pixels(bmp_file({2, 3}, 4, 2, palette, "\3\x12\0\0\0\2\1\0\1\x20\0\1"s), Colors::Labels,
                image_of({2, 3}, 1, {0, 2, 0, 1, 2, 1}));
  expect_pixels(bmp_file({1, 1}, 16, 3, "\0\xf8\0\0\xe0\7\0\0\x1f\0\0\0"s, "\x41\xf8\0\0"s),
                Colors::Bgr, image_of({1, 1}, 3, {8, 8, 248}));
}

BOOST_AUTO_TEST_CASE(tiff_labels_are_indices_or_unscaled_levels) {
  const Image packed = image_of({1, 1}, 1, {0x84});
  const std::string indexed = tiff_file(packed, {.photometric = PHOTOMETRIC_PALETTE, .bits = 4});
  expect_pixels(indexed, Colors::Labels, image_of({1, 2}, 1, {8, 4}));
  expect_pixels(indexed, Colors::Stored, image_of({1, 2}, 3, {24, 16, 8, 12, 8, 4}));

  const std::string narrow = tiff_file(packed, {.photometric = PHOTOMETRIC_MINISWHITE, .bits = 2});
  expect_pixels(narrow, Colors::Labels, image_of({1, 4}, 1, {1, 3, 2, 3}));
  expect_pixels(narrow, Colors::Stored, image_of({1, 4}, 1, {85, 255, 170, 255}));

  expect_pixels(tiff_file(image_of({1, 2}, 2, {7, 0, 255, 0}), {.bits = 16, .mode = "wb"}),
                Colors::Labels, image_of({1, 2}, 1, {7, 255}));
  const std::string wide = tiff_file(image_of({1, 2}, 2, {7, 0, 4, 1}), {.bits = 16});
  expect_pixels(wide, Colors::Stored, image_of({1, 2}, 1, {0, 1}));
  expect_error([&] { EncodedImage(wide, Colors::Labels).decode(); }, {"TIFF", "260", "255"});

  const std::string lossy = tiff_file(packed, {.compression = COMPRESSION_JPEG});
  expect_error([&] { EncodedImage(lossy, Colors::Labels).size(); }, {"lossy", "TIFF", "PNG"});
}

BOOST_AUTO_TEST_CASE(a_tiff_that_is_no_picture_says_what_it_holds) {
  const auto expect_named = [](const std::string& file, const std::vector<std::string>& words) {
    expect_error([&] { EncodedImage(file, Colors::Bgr).size(); }, words);
  };
  const std::string wide = tiff_file(Image({2, 2}, 4), {.bits = 32});
  const auto with_format = [&](int format) {
    return with_tiff_tag(wide, TIFFTAG_ORIENTATION, format, TIFFTAG_SAMPLEFORMAT);
  };
  expect_named(wide, {"32-bit integers", "up to 16 bits"});
  expect_named(with_format(SAMPLEFORMAT_IEEEFP), {"32-bit floats", "HDF5"});
  expect_named(with_format(SAMPLEFORMAT_INT), {"32-bit signed integers"});
  expect_named(tiff_file(Image({2, 2}, 13)), {"13 bands"});
  expect_named(tiff_file(Image({2, 2}, 3), {.photometric = PHOTOMETRIC_CIELAB}), {"Lab", "to RGB"});
  expect_named(with_tiff_tag(tiff_file(Image({2, 2}, 1)), TIFFTAG_COMPRESSION, COMPRESSION_JP2000),
               {"compression 34712", "LZW"});
}

BOOST_AUTO_TEST_CASE(part_of_a_tiff_has_the_pixels_of_the_whole) {
  std::mt19937 random(1);
  const Image rgb = noise_image({37, 53}, 3);
  for (int number = 0; number < 32; ++number) {
    const std::string file = tiff_file(rgb, {.photometric = PHOTOMETRIC_RGB,
                                             .tile_side = number % 2 * 16,
                                             .is_planar = number % 4 >= 2,
                                             .orientation = 1 + number / 4});
    const EncodedImage encoded(file, Colors::Bgr);
    const Image whole = encoded.decode();
    for (int trial = 0; trial < 10; ++trial) {
      const ImageRegion region = random_region(whole.size, random);
      BOOST_TEST(
          largest_difference(encoded.decode(Resampling::crop(region)), cut_out(whole, region)) == 0,
          "file " << number);
    }
  }
}

BOOST_AUTO_TEST_CASE(the_last_strip_of_a_tiff_may_have_rows_to_spare) {
  const Image gray = noise_image({32, 40}, 1);
  const std::string file = tiff_file(gray, {.compression = COMPRESSION_ADOBE_DEFLATE});
  expect_pixels(with_tiff_tag(file, TIFFTAG_IMAGELENGTH, 20), Colors::Stored,
                cut_out(gray, {0, 0, {20, 40}}));
}

BOOST_AUTO_TEST_CASE(a_gif_gives_its_colors_or_its_indices) {
  const Image indices = noise_image({19, 7}, 1);
  expect_pixels(gif_file(indices, {.interlaced = true}), Colors::Labels, indices);
  expect_pixels(gif_file(image_of({1, 2}, 1, {5, 1}), {.has_local_palette = true}), Colors::Stored,
                image_of({1, 2}, 3, {15, 10, 5, 3, 2, 1}));
}

BOOST_AUTO_TEST_CASE(a_small_first_frame_lies_on_its_canvas) {
  const Image dot = image_of({1, 1}, 1, {9});
  expect_pixels(gif_file(dot, {.screen = {2, 2}, .top = 1, .transparent_index = 4}), Colors::Labels,
                image_of({2, 2}, 1, {4, 4, 9, 4}));
  expect_pixels(gif_file(dot, {.left = 2}), Colors::Labels, image_of({1, 3}, 1, {0, 0, 9}));
  expect_pixels(webp_animation(encode_image(dot, "webp"), {3, 2}, 2, 0), Colors::Labels,
                image_of({3, 2}, 1, {0, 0, 0, 0, 9, 0}));
}

BOOST_AUTO_TEST_CASE(exif_orientation_turns_a_jpeg_upright) {
  const Image stored = image_of({2, 3}, 1, {10, 20, 30, 40, 50, 60});
  const std::vector<std::vector<std::uint8_t>> upright{
      {10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40}, {60, 50, 40, 30, 20, 10},
      {40, 50, 60, 10, 20, 30}, {10, 40, 20, 50, 30, 60}, {40, 10, 50, 20, 60, 30},
      {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
  for (int code = 1; code <= 8; ++code) {
    expect_pixels(jpeg_file(stored, {.orientation = code}), Colors::Stored,
                  image_of(code <= 4 ? Size{2, 3} : Size{3, 2}, 1, upright[code - 1]), 1);
  }
}

BOOST_AUTO_TEST_CASE(part_of_a_jpeg_has_the_pixels_of_the_whole) {
  std::mt19937 random(1);
  const std::pair<int, int> chroma_sizes[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2},
                                              {4, 1}, {1, 4}, {3, 1}};
  for (int number = 0; number < 7 * 9 * 2; ++number) {
    const auto [width, height] = chroma_sizes[number % 7];
    const JpegKind kind{.chroma_width = width,
                        .chroma_height = height,
                        .progressive = number % 4 == 3,
                        .restart_interval = number % 5,
                        .orientation = number % 9,
                        .has_scan_for_each_channel = number % 8 == 2};
    const Index channels = number % 11 == 0 ? 1 : number % 11 == 1 && width * height < 3 ? 4 : 3;
    const Size size = number % 2 == 0 ? Size{83, 67} : random_region({120, 120}, random).size;
    const std::string file = jpeg_file(noise_image(size, channels), kind);
    const EncodedImage encoded(file, number % 13 == 0 ? Colors::Gray : Colors::Bgr);
    const Image whole = encoded.decode();
    for (int trial = 0; trial < 30; ++trial) {
      Resampling resampling = Resampling::crop(random_region(whole.size, random));
      if (trial % 3 == 0) {
        resampling.to = random_region({40, 40}, random).size;
        resampling.window = random_region(resampling.to, random);
        resampling.filter = static_cast<Filter>(trial % 5);
      }
      BOOST_TEST(largest_difference(encoded.decode(resampling), resample(whole, resampling)) == 0,
                 "file " << number << ", trial " << trial);

      // At a lower scale too, a window is a crop of the whole result.
      resampling.least_oversampling = 0.25;
      const Image window = encoded.decode(resampling);
      const ImageRegion place = std::exchange(resampling.window, {0, 0, resampling.to});
      BOOST_TEST(largest_difference(window, cut_out(encoded.decode(resampling), place)) == 0,
                 "reduced file " << number << ", trial " << trial);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_jpeg_decoded_at_a_lower_scale_does_not_shift) {
  for (int code = 1; code <= 8; ++code) {
    const std::string file = jpeg_file(wavy_image({201, 209}), {.orientation = code});
    const EncodedImage encoded(file, Colors::Bgr);
    for (const Index side : {80, 40, 20}) {
      Resampling resampling{{5, 11, {181, 175}},
                            {side, side},
                            {1, 1, {side - 2, side - 2}},
                            Filter::AntialiasedBilinear};
      const Image exact = encoded.decode(resampling);
      resampling.least_oversampling = 3;
      BOOST_TEST((largest_difference(encoded.decode(resampling), exact) == 0) == (side > 20));
      resampling.least_oversampling = 2;
      // A shift by one pixel of the file would make 8 levels.
      BOOST_TEST(largest_difference(encoded.decode(resampling), exact) <= 4);
    }
  }
}

BOOST_DATA_TEST_CASE(threads_decode_side_by_side,
                     (std::vector{"jpg"s, "png"s, "webp"s, "bmp"s, "tif"s, "gif"s}), format) {
  const Size size{200, 200};
  const std::string file = format == "tif"
                               ? tiff_file(noise_image(size, 1), {.compression = COMPRESSION_LZW})
                           : format == "gif" ? gif_file(noise_image(size, 1))
                                             : encode_image(noise_image(size, 3), format);
  const auto decode = [&] {
    return EncodedImage(file, Colors::Bgr)
        .decode(Resampling::resize({3, 9, {190, 170}}, {64, 64}, Filter::AntialiasedBicubic));
  };
  std::vector<std::future<Image>> results(8);
  for (auto& result : results) result = std::async(std::launch::async, decode);
  for (auto& result : results) BOOST_TEST(largest_difference(result.get(), decode()) == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::test
