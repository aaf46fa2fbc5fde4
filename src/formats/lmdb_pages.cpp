#include "formats/lmdb_pages.h"

#include <lmdb.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "io/mapped_file.h"

namespace lockstep::inline formats {
namespace {

// The header is followed by the 16-bit offsets of the page's nodes.
struct LmdbPageHeader {
  static constexpr std::uint16_t kBranch = 1;
  static constexpr std::uint16_t kLeaf = 2;
  static constexpr std::uint16_t kKinds = 0x6F;  // The other flags matter only to a writer.

  std::uint64_t number;
  std::uint16_t unused;
  std::uint16_t flags;
  std::uint16_t offsets_end;
  std::uint16_t nodes_start;
};

// A node is followed by its key. In a leaf, the value comes next, or the number of its first page.
struct LmdbNode {
  static constexpr std::uint16_t kHasOverflowPages = 1;
  static constexpr std::uint16_t kHasDuplicates = 4;

  // A branch has the number of a child's page in place of the first two fields.
  std::uint64_t child() const { return std::uint64_t{flags} << 32 | value_bytes; }

  std::uint32_t value_bytes;
  std::uint16_t flags;
  std::uint16_t key_bytes;
};

struct LmdbTree {
  std::uint32_t page_bytes;  // Set only in the tree of free pages.
  std::uint16_t flags;
  std::uint16_t depth;
  std::uint64_t counts[4];
  std::uint64_t root;  // All ones if the tree is empty.
};

// The first two pages are of this kind, and the one of the later transaction counts.
struct LmdbMetaPage {
  static constexpr std::uint32_t kMagic = 0xBEEFC0DE;

  LmdbPageHeader header;
  std::uint32_t magic;
  std::uint32_t version;
  std::uint64_t map_address;
  std::uint64_t map_bytes;
  LmdbTree free_pages;
  LmdbTree records;
  std::uint64_t last_page;
  std::uint64_t transaction;
};

// The pages of LMDB 1.0 have a header that is so much longer.
constexpr std::size_t kLaterHeaderExtraBytes = 8;

// What lies beyond the end of the file is zero.
LmdbMetaPage meta_page_at(std::string_view file, std::size_t offset) {
  LmdbMetaPage page{};
  if (offset < file.size()) file.copy(reinterpret_cast<char*>(&page), sizeof page, offset);
  return page;
}

class LmdbPageChecker {
 public:
  explicit LmdbPageChecker(const std::filesystem::path& path) : path_(path), file_(path) {}

  bool check_file() {
    const LmdbMetaPage first = meta_page_at(file_.bytes(), 0);
    if (MDB_VERSION_MAJOR == 0 &&
        meta_page_at(file_.bytes(), kLaterHeaderExtraBytes).magic == LmdbMetaPage::kMagic) {
      fail(
          "the database {} has the format of LMDB 1.0, but Lockstep was built with LMDB 0.9. Make "
          "it again with 0.9, or convert it with mdb_dump of 1.0 and mdb_load of 0.9.",
          path_.string());
    }
    if (first.magic != LmdbMetaPage::kMagic || first.version != 1) return false;
    page_bytes_ = first.free_pages.page_bytes;
    require(std::has_single_bit(page_bytes_) && page_bytes_ >= 512 && page_bytes_ <= 1 << 16);
    pages_ = file_.bytes().size() / page_bytes_;
    require_pages(0, 2);
    const LmdbMetaPage second = meta_page_at(file_.bytes(), page_bytes_);
    require(second.free_pages.page_bytes == page_bytes_);
    const LmdbMetaPage& latest = second.transaction > first.transaction ? second : first;
    for (const LmdbTree& tree : {latest.records, latest.free_pages}) {
      constexpr int kMostDepth = 32;
      require(tree.depth <= kMostDepth);
      if (tree.root != UINT64_MAX) check_subtree(tree.root, tree.depth);
    }
    return true;
  }

 private:
  void check_subtree(std::uint64_t number, int depth) {
    require_pages(number, 1);
    require(depth > 0 && ++visited_ <= pages_);
    const std::string_view page = file_.bytes().substr(number * page_bytes_, page_bytes_);
    const auto header = field<LmdbPageHeader>(page, 0);
    require(header.number == number && header.offsets_end >= sizeof header + 2 &&
            (header.flags & LmdbPageHeader::kKinds) ==
                (depth > 1 ? LmdbPageHeader::kBranch : LmdbPageHeader::kLeaf));
    for (std::size_t slot = sizeof header; slot < header.offsets_end; slot += 2) {
      const std::size_t start = field<std::uint16_t>(page, slot);
      const auto node = field<LmdbNode>(page, start);
      if (depth > 1) {
        check_subtree(node.child(), depth - 1);
      } else {
        check_value(node, page, start + sizeof node + node.key_bytes);
      }
    }
  }

  void check_value(const LmdbNode& node, std::string_view page, std::size_t start) const {
    if ((node.flags & LmdbNode::kHasDuplicates) != 0) {
      fail("the database {} has several records under one key. Make it again, without dupsort.",
           path_.string());
    }
    if ((node.flags & LmdbNode::kHasOverflowPages) != 0) {
      require_pages(field<std::uint64_t>(page, start),
                    (sizeof(LmdbPageHeader) + node.value_bytes - 1) / page_bytes_ + 1);
    } else {
      require(start + node.value_bytes <= page.size());
    }
  }

  template <class Field>
  Field field(std::string_view page, std::size_t offset) const {
    Field value;
    require(offset + sizeof value <= page.size());
    std::memcpy(&value, &page[offset], sizeof value);
    return value;
  }

  void require(bool is_sound) const {
    if (!is_sound) fail("the database {} is damaged. Copy or make it again.", path_.string());
  }

  void require_pages(std::uint64_t first, std::uint64_t count) const {
    if (first > pages_ || count > pages_ - first)
      fail("the database {} is cut short. Copy or make it again.", path_.string());
  }

  std::filesystem::path path_;
  MappedFile file_;
  std::uint64_t page_bytes_ = 0;
  std::uint64_t pages_ = 0;    // The whole pages in the file.
  std::uint64_t visited_ = 0;  // Bounds the work where damage has given a page several parents.
};

}  // namespace

bool check_lmdb_pages(const std::filesystem::path& file) {
  return LmdbPageChecker(file).check_file();
}

bool is_lmdb_file(const std::filesystem::path& path) {
  if (std::error_code unknown; !is_regular_file(path, unknown)) return false;
  std::string start(sizeof(LmdbMetaPage), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return meta_page_at(start, 0).magic == LmdbMetaPage::kMagic ||
         meta_page_at(start, kLaterHeaderExtraBytes).magic == LmdbMetaPage::kMagic;
}

}  // namespace lockstep::inline formats
