#include "formats/name_list.h"

#include <algorithm>

namespace lockstep::inline formats {
namespace {

constexpr Index kNamesInBlock = 32;

// Appends a varint: seven bits in each byte, whose top bit says that more bytes follow.
void append_length(std::string& block, std::size_t length) {
  for (; length >= 0x80; length >>= 7) block += static_cast<char>(length | 0x80);
  block += static_cast<char>(length);
}

std::size_t take_length(const char*& next) {
  std::size_t length = 0;
  for (int shift = 0;; shift += 7) {
    length |= static_cast<std::size_t>(*next & 0x7F) << shift;
    if ((*next++ & 0x80) == 0) return length;
  }
}

}  // namespace

std::string NameList::operator[](Index index) const {
  std::string name;
  const char* next = blocks_[index / kNamesInBlock].data();
  for (Index i = 0; i <= index % kNamesInBlock; ++i) {
    name.resize(take_length(next));
    const std::size_t own = take_length(next);
    name.append(next, own);
    next += own;
  }
  return name;
}

void NameList::push_back(std::string_view name) {
  if (size_++ % kNamesInBlock == 0) {
    if (!blocks_.empty()) blocks_.back().shrink_to_fit();
    blocks_.emplace_back();
    last_.clear();
  }
  const std::size_t shared = std::ranges::mismatch(name, last_).in1 - name.begin();
  append_length(blocks_.back(), shared);
  append_length(blocks_.back(), name.size() - shared);
  blocks_.back() += name.substr(shared);
  last_ = name;
}

}  // namespace lockstep::inline formats
