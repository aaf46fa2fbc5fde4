// Lets test_images.py reach the image functions, from standard input to standard output.
//
//   image_probe decode COLORS
//   image_probe encode FORMAT
//   image_probe resize FILTER TOP LEFT HEIGHT WIDTH NEW_HEIGHT NEW_WIDTH
//
// COLORS and FILTER are the numbers of enumerators. Pixels follow a line "HEIGHT WIDTH CHANNELS".
#include <iostream>
#include <sstream>

#include "data/images/encoded_image.h"
#include "lockstep/error.h"

namespace lockstep {
namespace {

Image read_pixels() {
  Size size;
  Index channels = 0;
  std::cin >> size.height >> size.width >> channels;
  std::cin.ignore();
  Image image(size, channels);
  std::cin.read(reinterpret_cast<char*>(image.at(0)), std::ssize(image.values));
  return image;
}

void write_pixels(const Image& image) {
  std::cout << image.size.height << ' ' << image.size.width << ' ' << image.channels << '\n';
  std::cout.write(reinterpret_cast<const char*>(image.at(0)), std::ssize(image.values));
}

void probe(const std::vector<std::string>& words) {
  const auto number = [&](int place) { return std::stoi(words.at(place)); };
  if (words.at(0) == "decode") {
    std::ostringstream file;
    file << std::cin.rdbuf();
    write_pixels(EncodedImage(file.view(), static_cast<Colors>(number(1))).decode());
  } else if (words.at(0) == "encode") {
    std::cout << encode_image(read_pixels(), words.at(1));
  } else {
    const ImageRegion from{number(2), number(3), {number(4), number(5)}};
    const auto filter = static_cast<Filter>(number(1));
    write_pixels(resample(read_pixels(), Resampling::resize(from, {number(6), number(7)}, filter)));
  }
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) {
  try {
    lockstep::probe({arguments + 1, arguments + count});
  } catch (const lockstep::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
