#include "formats/lmdb_pages.h"

#include <lmdb.h>

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/error.h"
#include "io/random_access_file.h"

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

class LmdbPageChecker {
 public:
  LmdbPageChecker(const std::filesystem::path& folder, Index file_bytes)
      : folder_(folder), file_(folder / "data.mdb"), file_bytes_(file_bytes) {}

  bool check_file() {
    const LmdbMetaPage first = meta_page_at(0);
    // The pages of LMDB 1.0 have a header that is 8 bytes longer.
    if (MDB_VERSION_MAJOR == 0 && meta_page_at(8).magic == LmdbMetaPage::kMagic) {
      fail(
          "the database {} has the format of LMDB 1.0, but Lockstep was built with LMDB 0.9. Make "
          "it again with 0.9, or convert it with mdb_dump of 1.0 and mdb_load of 0.9.",
          folder_.string());
    }
    if (first.magic != LmdbMetaPage::kMagic || first.version != 1) return false;
    page_bytes_ = first.free_pages.page_bytes;
    require(std::has_single_bit(page_bytes_) && page_bytes_ >= 512 && page_bytes_ <= 1 << 16);
    pages_ = file_bytes_ / page_bytes_;
    require_pages(0, 2);
    const LmdbMetaPage second = meta_page_at(page_bytes_);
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
  LmdbMetaPage meta_page_at(Index offset) const {
    LmdbMetaPage page{};
    file_.read(offset, {reinterpret_cast<char*>(&page), sizeof page});
    return page;
  }

  void check_subtree(std::uint64_t number, int depth) {
    require_pages(number, 1);
    require(depth > 0 && ++visited_ <= pages_);
    std::string page(page_bytes_, '\0');
    file_.read(number * page_bytes_, page);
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
           folder_.string());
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
    if (!is_sound) fail("the database {} is damaged. Copy or make it again.", folder_.string());
  }

  void require_pages(std::uint64_t first, std::uint64_t count) const {
    if (first > pages_ || count > pages_ - first)
      fail("the database {} is cut short. Copy or make it again.", folder_.string());
  }

  std::filesystem::path folder_;
  RandomAccessFile file_;
  std::uint64_t file_bytes_;
  std::uint64_t page_bytes_ = 0;
  std::uint64_t pages_ = 0;    // The whole pages in the file.
  std::uint64_t visited_ = 0;  // Bounds the work where damage has given a page several parents.
};

}  // namespace

bool check_lmdb_pages(const std::filesystem::path& folder, Index file_bytes) {
  return LmdbPageChecker(folder, file_bytes).check_file();
}

}  // namespace lockstep::inline formats
