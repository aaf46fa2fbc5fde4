// Damaged images give pixels or an Error. This finds the most in a build with SANITIZE set.
//
// LOCKSTEP_MUTATIONS is the number of mutants of each file, and LOCKSTEP_FIRST_MUTATION the number
// of the first, which is its seed.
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
          bmp_file({-1, 2}, 16, 3, "\0\xf8\0\0\xe0\7\0\0\x1f\0\0\0"s, "abcd")};
}

std::string mutated_image(std::string file, std::mt19937& random) {
  for (int changes = 1 + static_cast<int>(random() % 3); changes > 0; --changes) {
    // Half of the changes are to the headers.
    const std::size_t reach = random() % 2 == 0 ? file.size() : 32 << random() % 4;
    const std::size_t place = random() % std::min(reach, file.size());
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

}  // namespace

BOOST_AUTO_TEST_SUITE(images)

BOOST_AUTO_TEST_CASE(a_file_of_another_kind_is_named) {
  expect_refused("", {"empty"});
  expect_refused("GIF89a\1\0\1\0"s, {"a GIF", "Convert"});
  expect_refused("II*\0\10\0\0\0"s, {"a TIFF"});
  expect_refused("\n<!DOCTYPE html>", {"HTML", "Download"});
  expect_refused("version https://git-lfs.github.com/spec/v1\n", {"git lfs pull"});
  expect_refused("RIFF\4\0\0\0WAVE"s, {"not a JPEG, PNG, WebP or BMP"});
  expect_refused(" \n", {"not a JPEG, PNG, WebP or BMP"});
}

BOOST_AUTO_TEST_CASE(an_image_cut_anywhere_is_refused_before_it_is_decoded) {
  for (const std::string& file : sound_image_files()) {
    for (std::size_t length = 1; length < file.size(); ++length) {
      expect_refused(file.substr(0, length), {"cut short"});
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

BOOST_AUTO_TEST_CASE(stray_bytes_in_a_jpeg_are_harmless_but_missing_ones_are_not) {
  const std::string file = jpeg_file(noise_image({64, 64}, 3), {.restart_interval = 4});
  const auto decode = [](const std::string& bytes) {
    return EncodedImage(bytes, Colors::Bgr).decode();
  };
  const std::string padded = std::string(file).insert(file.find("\xff\xc0"), "stray\xff");
  BOOST_TEST(largest_difference(decode(padded), decode(file)) == 0);
  expect_error([&] { decode(file.substr(0, file.size() - 500) + "\xff\xd9"); },
               {"JPEG", "premature end", "Replace"});
  expect_error([&] { decode(std::string(file).replace(file.find("\xff\xd1"), 2, "\xff\xd5")); },
               {"JPEG", "RST1"});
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
}

BOOST_AUTO_TEST_CASE(a_header_that_claims_more_than_the_file_holds_is_refused) {
  expect_refused(jpeg_that_claims("\x3e\x80\x3e\x80"), {"16000x16000", "cannot hold"});
  expect_refused(png_file({16000, 16000}, 8, 2, "\0"s), {"16000x16000", "cannot hold"});
  expect_refused(bmp_file({16000, 16000}, 8, 1, "\0\0\0\0"s, "\0\1"s), {"cannot hold"});
  expect_refused(bmp_file({16000, 16000}, 24, 0, "", ""), {"cut short"});
}

BOOST_AUTO_TEST_CASE(a_blank_image_is_not_too_small_for_its_size) {
  const Size size{2000, 2000};
  for (const std::string& file :
       {jpeg_file(Image(size, 1), {.progressive = true}),
        png_file(size, 8, 0, std::string(size.height * (size.width + 1), '\0'))}) {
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
