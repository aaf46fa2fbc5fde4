#include "data/lazy_image.h"

#include <filesystem>

#include "core/error.h"
#include "io/file.h"

namespace lockstep::inline data {

LazyImage lazy_encoded_image(std::string bytes, Colors colors, const std::string& name) {
  struct File {
    File(std::string contents, Colors wanted) : bytes(std::move(contents)), image(bytes, wanted) {}
    std::string bytes;
    EncodedImage image;
  };
  const auto named = [name](const auto& body) { return name.empty() ? body() : at(name, body); };
  const auto file = named([&] { return std::make_shared<const File>(std::move(bytes), colors); });
  return {file->image.size(), file->image.channels(), file->image.channels() == 3,
          [file, named](const Resampling& resampling) {
            return named([&] { return file->image.decode(resampling); });
          },
          file->image.is_lossy()};
}

std::string read_image_file(const std::string& path, std::string_view remedy) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error)
    fail("there is no file {}. {}", path, remedy);
  return read_file(path, "image", kLargestImageFile);
}

Image resample_rest(Image from, Resampling resampling) {
  resampling.from.top = resampling.from.left = 0;
  const bool is_done = resampling.to == from.size && resampling.window.size == from.size;
  return is_done ? std::move(from) : resample(from, resampling);
}

LazyImage as_labels(LazyImage lazy_image) {
  if (lazy_image.is_lossy) fail_lossy_labels();
  lazy_image.pixels = [pixels = std::move(lazy_image.pixels)](Resampling resampling) {
    resampling.filter = Filter::Nearest;
    return pixels(resampling);
  };
  return lazy_image;
}

LazyImage resized(LazyImage lazy_image, Size size) {
  if (size.area() == 0 || size == lazy_image.size) return lazy_image;
  LazyImage result{size, lazy_image.channels, lazy_image.has_colors};
  result.pixels = [original = std::move(lazy_image), size](const Resampling& wanted) {
    return resample_rest(original.pixels({{0, 0, original.size}, size, wanted.from}), wanted);
  };
  return result;
}

Size optional_size(Index height, Index width, std::string_view fields) {
  if (height < 0 || width < 0 || (height == 0) != (width == 0))
    fail("give both {} a size above 0, or neither.", fields);
  if (height > 0 && width > kMostPixels / height)
    fail("{} make more than {} pixels. Use smaller ones.", fields, kMostPixels);
  return {height, width};
}

LazyImage stacked(std::vector<LazyImage> frames) {
  LazyImage result = frames[0];
  result.channels *= std::ssize(frames);
  result.pixels = [all = std::move(frames)](const Resampling& resampling) {
    const Index depth = all[0].channels;
    Image stack(resampling.window.size, depth * std::ssize(all));
    for (Index i = 0; const LazyImage& frame : all) {
      const Image image = frame.pixels(resampling);
      std::uint8_t* const first = stack.at(0) + depth * i++;
      for (Index channel = 0; channel < depth; ++channel) {
        for (Index pixel = 0; pixel < image.size.area(); ++pixel)
          first[pixel * stack.channels + channel] = image.values[pixel * depth + channel];
      }
    }
    return stack;
  };
  return result;
}

}  // namespace lockstep::inline data
