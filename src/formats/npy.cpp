#include "formats/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "core/exact_float.h"
#include "core/resource_limits.h"
#include "core/text.h"
#include "formats/fortran_rows.h"
#include "io/file.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

[[noreturn]] void fail_npy_header() { fail("its header is damaged. Save the array again."); }

// Returns the text that follows a key of the header, which is a Python dictionary.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) fail_npy_header();
  return trimmed(header.substr(colon + 1));
}

Shape parse_npy_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail_npy_header();
  std::vector<Index> extents;
  for (const std::string& word : comma_list(std::string(text.substr(1, end - 1)))) {
    if (word.empty()) continue;
    if (std::from_chars(word.data(), word.data() + word.size(), extents.emplace_back()).ec !=
        std::errc())
      fail_npy_header();
  }
  return Shape(std::move(extents));
}

template <class Stored>
float npy_number(const char* bytes) {
  Stored stored;
  std::memcpy(&stored, bytes, sizeof stored);
  if constexpr (std::is_integral_v<Stored> && sizeof stored > 2) return exact_float(stored);
  return static_cast<float>(stored);
}

float npy_half(const char* bytes) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, bytes, sizeof bits);
  return Float16::widen(bits);
}

template <auto Number>
void npy_numbers(std::string_view bytes, std::vector<float>& values) {
  const std::size_t width = bytes.size() / values.size();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = Number(&bytes[i * width]);
}

struct NpyType {
  std::string_view code;
  void (*convert)(std::string_view bytes, std::vector<float>& values);
};

constexpr NpyType kNpyTypes[] = {{"f2", npy_numbers<npy_half>},
                                 {"f4", npy_numbers<npy_number<float>>},
                                 {"f8", npy_numbers<npy_number<double>>},
                                 {"i1", npy_numbers<npy_number<std::int8_t>>},
                                 {"i2", npy_numbers<npy_number<std::int16_t>>},
                                 {"i4", npy_numbers<npy_number<std::int32_t>>},
                                 {"i8", npy_numbers<npy_number<std::int64_t>>},
                                 {"b1", npy_numbers<npy_number<std::uint8_t>>},
                                 {"u1", npy_numbers<npy_number<std::uint8_t>>},
                                 {"u2", npy_numbers<npy_number<std::uint16_t>>},
                                 {"u4", npy_numbers<npy_number<std::uint32_t>>},
                                 {"u8", npy_numbers<npy_number<std::uint64_t>>}};

const NpyType& npy_type(std::string_view type) {
  for (const NpyType& known : kNpyTypes) {
    if (type.size() == 3 && type.ends_with(known.code)) return known;
  }
  fail("its dtype is \"{}\", and not one of plain numbers. Save array.astype(\"float32\").", type);
}

}  // namespace

NpyReader::NpyReader(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const auto size = static_cast<Index>(std::filesystem::file_size(path_, error));
  if (error) fail("cannot read the array {}: {}. {}", path_, error.message(), path_remedy(path_));
  at(path_, [&] {
    constexpr Index kLongestStart = 1 << 16;
    const std::string start = read_file_part(path_, {0, std::min(size, kLongestStart)});
    if (!start.starts_with(kNpyMagic) || size < 12)
      fail("this is not a .npy file. Write one array with numpy.save.");
    // The header's length takes two bytes in version 1, and four in later ones.
    const Index length_bytes = start[6] == 1 ? 2 : 4;
    std::uint32_t length = 0;
    std::memcpy(&length, &start[8], length_bytes);
    start_ = 8 + length_bytes + length;
    if (start_ > std::ssize(start)) fail_npy_header();
    const std::string_view header = std::string_view(start).substr(8 + length_bytes, length);

    const std::string_view type = after_key(header, "descr");
    if (type.empty()) fail_npy_header();
    type_ = type.starts_with('[') ? "structured" : type.substr(1, type.find(type[0], 1) - 1);
    element_bytes_ = npy_type(type_).code[1] - '0';
    shape_ = parse_npy_shape(after_key(header, "shape"));
    if (shape_.rank() == 0) fail("it holds one number. Its first axis must count the samples.");
    if (const Index needed = start_ + shape_.count() * element_bytes_; size < needed)
      fail("it is cut short, at {} of {} bytes. Copy or save it again.", size, needed);
    if (shape_[0] > 0)
      require_host_memory(shape_.count(1) * (element_bytes_ + Index{sizeof(float)}));
    const std::string_view is_fortran = after_key(header, "fortran_order");
    if (is_fortran.starts_with("True")) {
      fortran_rows_ = std::make_shared<FortranRows>(path_, start_, shape_, element_bytes_);
    } else if (!is_fortran.starts_with("False")) {
      fail_npy_header();
    }
  });
}

std::string NpyReader::row_bytes(Index first, Index rows) const {
  const Index bytes = shape_.count(1) * element_bytes_;
  if (!fortran_rows_) return read_file_part(path_, {start_ + first * bytes, rows * bytes});
  std::string all;
  for (Index row = first; row < first + rows; ++row) all += fortran_rows_->read(row);
  return all;
}

std::vector<float> NpyReader::row_values(std::string bytes) const {
  for (auto first = bytes.begin(); type_[0] == '>' && first != bytes.end(); first += element_bytes_)
    std::reverse(first, first + element_bytes_);
  std::vector<float> values(std::ssize(bytes) / element_bytes_);
  if (!values.empty()) npy_type(type_).convert(bytes, values);
  return values;
}

std::string npy_header(std::string_view type, Index rows, const Shape& row) {
  constexpr Index kMostDigits = 19;
  constexpr Index kPrefix = 10;
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}, {}), }}",
                                   type, rows, fmt::join(row.extents(), ", "));
  const Index room = kMostDigits - std::ssize(std::to_string(rows));
  const Index length = round_up(kPrefix + std::ssize(header) + room + 1, 64) - kPrefix;
  header.resize(length - 1, ' ');
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(length & 255) +
         static_cast<char>(length >> 8) + header + '\n';
}

}  // namespace lockstep::inline formats
