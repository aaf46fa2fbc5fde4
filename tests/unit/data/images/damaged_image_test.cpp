// Damaged images give pixels or an Error. This finds the most in a build with SANITIZE set.
//
// LOCKSTEP_MUTATIONS is the number of mutants of each file, and LOCKSTEP_FIRST_MUTATION the number
// of the first, which is its seed.
#include <tiff.h>

#include <cstdlib>

#include "lockstep/error.h"
#include "support/expect.h"
#include "unit/data/images/image_files.h"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

// 8x8 pixels, which OpenCV wrote at quality 50.
const std::string kLossyWebp =
    "\x52\x49\x46\x46\x30\x00\x00\x00\x57\x45\x42\x50\x56\x50\x38\x20\x24\x00\x00\x00\xb0\x01\x00"
    "\x9d\x01\x2a\x08\x00\x08\x00\x02\xc0\x4c\x25\xa4\x00\x02\xe6\xa0\x00\xc8\x80\x00\xfe\xf5\xa3"
    "\xb5\xda\xee\xba\xeb\x48\x63\xc2\x00\x00"s;

std::vector<std::string> sound_image_files() {
  const Image color = noise_image({19, 21}, 3);
  const std::string palette = "\1\2\3\0\4\5\6\0\7\10\11\0"s;
  return {encode_image(color, "jpg"),
          jpeg_file(color, {.progressive = true, .orientation = 6}),
          jpeg_file(noise_image({19, 21}, 4), {.restart_interval = 1}),
          encode_image(color, "png"),
          png_file({2, 3}, 2, 3, "\0\x84\0\x10"s, palette),
          png_file({1, 2}, 16, 0, "\0\0\7\0\xff"s),
          encode_image(color, "webp"),
          kLossyWebp,
          encode_image(color, "bmp"),
          bmp_file({2, 3}, 4, 2, palette, "\3\x12\0\0\0\2\1\0\1\x20\0\1"s),
          bmp_file({1, 3}, 8, 1, palette, "\0\3\1\2\1\0\0\1"s),
          bmp_file({-1, 2}, 16, 3, "\0\xf8\0\0\xe0\7\0\0\x1f\0\0\0"s, "abcd"),
          webp_animation(encode_image(noise_image({3, 5}, 3), "webp"), {9, 9}, 2, 4),
          tiff_file(noise_image({19, 5}, 1), {.photometric = PHOTOMETRIC_PALETTE, .bits = 4}),
          tiff_file(noise_image({19, 3}, 1), {.photometric = PHOTOMETRIC_MINISWHITE,
                                              .compression = COMPRESSION_CCITTFAX4,
                                              .bits = 1}),
          tiff_file(noise_image({19, 3}, 4), {.photometric = PHOTOMETRIC_SEPARATED,
                                              .compression = COMPRESSION_PACKBITS,
                                              .orientation = 6}),
          tiff_file(noise_image({3, 19}, 6), {.photometric = PHOTOMETRIC_RGB,
                                              .compression = COMPRESSION_ADOBE_DEFLATE,
                                              .bits = 16,
                                              .tile_side = 16,
                                              .is_planar = true,
                                              .mode = "wb8"}),
          tiff_file(color, {.photometric = PHOTOMETRIC_YCBCR, .compression = COMPRESSION_JPEG}),
          tiff_file(noise_image({19, 3}, 3),
                    {.photometric = PHOTOMETRIC_YCBCR, .compression = COMPRESSION_LZW}),
          gif_file(noise_image({19, 21}, 1)),
          gif_file(noise_image({9, 5}, 1), {.screen = {12, 12},
                                            .top = 1,
                                            .left = 2,
                                            .interlaced = true,
                                            .has_local_palette = true,
                                            .transparent_index = 7})};
}

// The length of the marker at a file's end, where the pixels are known to be whole without it.
std::size_t optional_end_bytes(const std::string& file) {
  if (file.starts_with("GIF")) return 1;
  return file.starts_with("\xff\xd8") && file.find("\xff\xc0") != file.npos ? 2 : 0;
}

Image decoded_colors(const std::string& file) { return EncodedImage(file, Colors::Bgr).decode(); }

std::string mutated_image(std::string file, std::mt19937& random) {
  const bool is_tiff = file.starts_with("II") || file.starts_with("MM");
  for (int changes = 1 + static_cast<int>(random() % 3); changes > 0; --changes) {
    // Half of the changes are to the headers.
    const std::size_t reach = random() % 2 == 0 ? file.size() : 32 << random() % 4;
    std::size_t place = random() % std::min(reach, file.size());
    // libtiff writes the tags last.
    if (is_tiff && place > 8) place = file.size() - 1 - place;
    switch (random() % 8) {
      case 0: file.erase(place, 1 + random() % 4); break;
      case 1: file.insert(place, file.substr(random() % file.size(), random() % 32)); break;
      case 2: file[place] = '\0'; break;
      case 3: file[place] = '\xff'; break;
      case 4: file[place] = static_cast<char>(random()); break;
      default: file[place] = static_cast<char>(file[place] ^ 1 << random() % 8);
    }
  }
  if (file.starts_with("\x89PNG")) mend_png_checksums(file);
  return file;
}

int number_from_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

void expect_refused(const std::string& file, const std::vector<std::string>& fragments) {
  expect_error([&] { EncodedImage(file, Colors::Bgr).size(); }, fragments);
}

std::string jpeg_that_claims(const std::string& height_and_width) {
  std::string file = encode_image(noise_image({8, 8}, 3), "jpg");
  return file.replace(file.find("\xff\xc0") + 5, 4, height_and_width);
}

std::string tiff_that_claims(Index side) {
  std::string file = tiff_file(noise_image({8, 8}, 1), {.compression = COMPRESSION_LZW});
  for (const int tag : {TIFFTAG_IMAGEWIDTH, TIFFTAG_IMAGELENGTH, TIFFTAG_ROWSPERSTRIP}) {
    file = with_tiff_tag(file, tag, side);
  }
  return file;
}

std::string gif_that_claims(const std::string& width_and_height) {
  std::string file = gif_file(noise_image({8, 8}, 1), {.has_local_palette = true});
  return file.replace(file.find(',') + 5, 4, width_and_height);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(images)

BOOST_AUTO_TEST_CASE(a_file_of_another_kind_is_named) {
  expect_refused("", {"empty"});
  expect_refused("\0\0\0\34ftypavif"s, {"an AVIF", "Convert"});
  expect_refused("\n<!DOCTYPE html>", {"HTML", "Download"});
  expect_refused("version https://git-lfs.github.com/spec/v1\n", {"git lfs pull"});
  expect_refused("RIFF\4\0\0\0WAVE"s, {"not a JPEG, PNG, WebP, BMP, TIFF or GIF"});
  expect_refused(" \n", {"not a JPEG, PNG, WebP, BMP, TIFF or GIF"});
}

BOOST_AUTO_TEST_CASE(an_image_is_told_by_its_first_32_bytes) {
  for (const std::string& file : sound_image_files()) BOOST_TEST(is_image(file.substr(0, 32)));
  for (const char* text : {"", "\xff", "7", "BMW parked by the side of a road", "GIF of a cat"}) {
    BOOST_TEST(!is_image(text), text);
  }
}

BOOST_AUTO_TEST_CASE(an_image_cut_anywhere_is_refused_before_it_is_decoded) {
  for (const std::string& file : sound_image_files()) {
    const std::size_t needed = file.size() - optional_end_bytes(file);
    for (std::size_t length = 1; length < needed; ++length) {
      expect_refused(file.substr(0, length), {"cut short"});
    }
    for (std::size_t length = needed; length < file.size(); ++length) {
      BOOST_TEST(largest_difference(decoded_colors(file.substr(0, length)), decoded_colors(file)) ==
                 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(bytes_after_an_image_are_ignored) {
  for (const std::string& file : sound_image_files()) {
    const std::string longer = file + "\xff\xd8\xff\xda and more";
    BOOST_TEST(largest_difference(EncodedImage(longer, Colors::Bgr).decode(),
                                  EncodedImage(file, Colors::Bgr).decode()) == 0);
  }
}

BOOST_AUTO_TEST_CASE(the_end_of_a_thumbnail_is_not_the_end_of_its_jpeg) {
  std::string file = encode_image(noise_image({32, 32}, 3), "jpg");
  file.insert(2, "\xff\xe1\0\10\xff\xda\0\2\xff\xd9"s);
  BOOST_TEST(EncodedImage(file, Colors::Bgr).decode().size.area() == 32 * 32);
  expect_refused(file.substr(0, file.size() - 100), {"cut short"});
}

BOOST_AUTO_TEST_CASE(a_jpeg_with_slight_damage_keeps_its_other_pixels) {
  const std::string file = jpeg_file(noise_image({64, 64}, 3), {.restart_interval = 4});
  const std::string unended = file.substr(0, file.size() - 2);
  const Image whole = decoded_colors(file);
  for (const std::string& harmless :
       {std::string(file).insert(file.find("\xff\xc0"), "stray\xff"),
        std::string(file).replace(file.find("\xff\xd1"), 2, "\xff\xd5"), unended + "stray\xff\xd9",
        unended + std::string(100, '\0'), unended + "\xff\xc4"}) {
    BOOST_TEST(largest_difference(decoded_colors(harmless), whole) == 0);
  }

  const std::string short_data = file.substr(0, file.size() - 900) + "\xff\xd9";
  const Image image = decoded_colors(short_data);
  const ImageRegion intact{0, 0, {47, 64}};
  BOOST_TEST(largest_difference(cut_out(image, intact), cut_out(whole, intact)) == 0);
  BOOST_TEST(*image.at(63, 63) == 128);
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const ImageRegion region = random_region(image.size, random);
    const Image part = EncodedImage(short_data, Colors::Bgr).decode(Resampling::crop(region));
    BOOST_TEST(largest_difference(part, cut_out(image, region)) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_jpeg_that_libjpeg_gives_up_on_is_refused_whatever_the_crop) {
  const std::string file = encode_image(noise_image({64, 64}, 3), "jpg");
  const std::string start = file.substr(0, file.size() - 500);
  expect_refused(start + file, {"JPEG", "two SOI markers", "Replace"});
  expect_refused(start + "\xff\x80\0\2\xff\xd9"s, {"JPEG", "marker type 0x80"});
}

BOOST_AUTO_TEST_CASE(damaged_data_of_a_tiff_or_a_gif_are_refused) {
  const Image gray = noise_image({9, 9}, 1);
  std::string tiff = tiff_file(gray, {.compression = COMPRESSION_LZW});
  expect_error([&] { decoded_colors(tiff.replace(20, 8, 8, '\xff')); }, {"this TIFF", "Replace"});
  std::string gif = gif_file(gray);
  expect_error([&] { decoded_colors(gif.replace(gif.size() - 40, 8, 8, '\xff')); },
               {"this GIF", "Replace"});
}

BOOST_AUTO_TEST_CASE(a_fax_needs_data_for_all_of_its_rows) {
  const TiffKind fax{.compression = COMPRESSION_CCITTFAX4, .bits = 1};
  const std::string file = tiff_file(noise_image({8, 4}, 1), fax);
  expect_error([&] { decoded_colors(with_tiff_tag(file, TIFFTAG_IMAGELENGTH, 12)); },
               {"fax data end"});
  expect_error([&] { decoded_colors(with_tiff_tag(file, TIFFTAG_STRIPBYTECOUNTS, 30)); },
               {"fax data end"});
  expect_refused(
      with_tiff_tag(with_tiff_tag(file, TIFFTAG_IMAGELENGTH, 16000), TIFFTAG_ROWSPERSTRIP, 16000),
      {"cannot hold"});
  for (int byte = 0; byte < 256; ++byte) {
    const Image row = image_of({1, 1}, 1, {static_cast<std::uint8_t>(byte)});
    BOOST_TEST(decoded_colors(tiff_file(row, fax)).values ==
               decoded_colors(tiff_file(row, {.bits = 1})).values);
  }
}

BOOST_AUTO_TEST_CASE(a_png_with_a_wrong_checksum_is_refused) {
  std::string file = encode_image(noise_image({9, 9}, 3), "png");
  file[file.rfind("IEND") - 5] ^= 1;
  expect_error([&] { EncodedImage(file, Colors::Bgr).decode(); }, {"PNG", "CRC"});
}

BOOST_AUTO_TEST_CASE(a_header_that_claims_billions_of_pixels_is_refused) {
  expect_refused(jpeg_that_claims("\xea\x60\xea\x60"), {"60000x60000", "limit"});
  expect_refused(png_file({100000, 100000}, 8, 2, "\0"s), {"100000x100000", "limit"});
  expect_refused(png_file({UINT32_MAX, UINT32_MAX}, 8, 2, "\0"s), {"limit"});
  expect_refused(bmp_file({INT32_MIN, INT32_MAX}, 24, 0, "", ""), {"limit"});
  expect_refused(bmp_file({1, -1}, 24, 0, "", ""), {"-1x1", "damaged"});
  expect_refused(tiff_that_claims(100000), {"100000x100000", "limit"});
  expect_refused(gif_that_claims("\x60\xea\x60\xea"), {"60000x60000", "limit"});
}

BOOST_AUTO_TEST_CASE(a_header_that_claims_more_than_the_file_holds_is_refused) {
  expect_refused(jpeg_that_claims("\x3e\x80\x3e\x80"), {"16000x16000", "cannot hold"});
  expect_refused(png_file({16000, 16000}, 8, 2, "\0"s), {"16000x16000", "cannot hold"});
  expect_refused(bmp_file({16000, 16000}, 8, 1, "\0\0\0\0"s, "\0\1"s), {"cannot hold"});
  expect_refused(bmp_file({16000, 16000}, 24, 0, "", ""), {"cut short"});
  expect_refused(tiff_that_claims(16000), {"16000x16000", "cannot hold"});
  expect_refused(gif_that_claims("\x80\x3e\x80\x3e"), {"16000x16000", "cannot hold"});
}

BOOST_AUTO_TEST_CASE(absurd_tiles_strips_and_canvases_are_refused) {
  const Image gray = noise_image({8, 8}, 1);
  const std::string tiled = tiff_file(gray, {.compression = COMPRESSION_LZW, .tile_side = 16});
  expect_refused(with_tiff_tag(tiled, TIFFTAG_TILEWIDTH, 1 << 26), {"tiles of 67108864x16"});
  expect_refused(with_tiff_tag(tiled, TIFFTAG_TILELENGTH, 1 << 19), {"cannot hold"});
  expect_refused(with_tiff_tag(tiled, TIFFTAG_TILEBYTECOUNTS, INT32_MAX), {"cut short"});
  const std::string strips = tiff_file(gray, {.compression = COMPRESSION_LZW});
  expect_refused(with_tiff_tag(strips, TIFFTAG_STRIPBYTECOUNTS, INT32_MAX), {"cut short"});
  expect_refused(gif_file(gray, {.screen = {16000, 16000}}), {"16000x16000", "only 8x8"});
  expect_refused(webp_animation(encode_image(gray, "webp"), {16000, 16000}, 0, 0), {"only 8x8"});
}

BOOST_AUTO_TEST_CASE(a_blank_image_is_not_too_small_for_its_size) {
  const Size size{2000, 2000};
  for (const std::string& file :
       {jpeg_file(Image(size, 1), {.progressive = true}),
        png_file(size, 8, 0, std::string(size.height * (size.width + 1), '\0')),
        tiff_file(Image({2000, 250}, 1), {.photometric = PHOTOMETRIC_MINISWHITE,
                                         .compression = COMPRESSION_CCITTFAX4,
                                         .bits = 1}),
        gif_file(Image(size, 1))}) {
    BOOST_TEST((EncodedImage(file, Colors::Gray).size() == size));
  }
}

BOOST_AUTO_TEST_CASE(mutated_images_give_pixels_or_an_error) {
  const int first = number_from_environment("LOCKSTEP_FIRST_MUTATION", 0);
  const int count = number_from_environment("LOCKSTEP_MUTATIONS", 300);
  for (const std::string& file : sound_image_files()) {
    for (int seed = first; seed < first + count; ++seed) {
      BOOST_TEST_CHECKPOINT("mutant " << seed << " of the file of " << file.size() << " bytes");
      std::mt19937 random(seed);
      const std::string mutant = mutated_image(file, random);
      // Unlike a string, this has no spare bytes to hide a read past the end.
      const std::vector<char> bytes(mutant.begin(), mutant.end());
      try {
        const EncodedImage encoded({bytes.data(), bytes.size()}, static_cast<Colors>(random() % 4));
        auto resampling = Resampling::resize(random_region(encoded.size(), random), {3, 3},
                                             static_cast<Filter>(random() % 5));
        resampling.least_oversampling = static_cast<double>(random() % 2);
        BOOST_TEST(encoded.decode(resampling).channels == encoded.channels());
        BOOST_TEST(std::ssize(encoded.decode().values) ==
                   encoded.size().area() * encoded.channels());
      } catch (const Error& error) {
        BOOST_TEST(std::string_view(error.what()).ends_with('.'), error.what());
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::test
