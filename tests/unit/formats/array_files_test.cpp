// .npy files and LMDBs in their less common forms, and damaged ones.
#include <algorithm>
#include <fstream>
#include <future>
#include <numeric>

#include "core/error.h"
#include "formats/class_list.h"
#include "formats/lmdb.h"
#include "formats/npy.h"
#include "io/file.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/mutation.h"

namespace lockstep::test {
namespace {

std::string npy_start(std::string_view type, const Shape& shape, bool is_fortran) {
  std::string header = npy_header(type, shape[0], shape.slice(1, shape.rank()));
  return is_fortran ? header.replace(header.find("False"), 5, "True ") : header;
}

// Element (i, j, k) is its own place in C order.
std::string fortran_counting_file(Index rows, Index height, Index width) {
  std::vector<std::int32_t> values;
  for (Index k = 0; k < width; ++k) {
    for (Index j = 0; j < height; ++j) {
      for (Index i = 0; i < rows; ++i) values.push_back((i * height + j) * width + k);
    }
  }
  return npy_start("<i4", {rows, height, width}, true) +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * 4);
}

bool counts_on(const NpyReader& array, Index row) {
  std::vector<float> wanted(array.shape().count(1));
  std::iota(wanted.begin(), wanted.end(), static_cast<float>(row * wanted.size()));
  return array.row_values(array.row_bytes(row)) == wanted;
}

// Writes "whole", which has two levels of pages, and records in and out of its leaves. Its last
// transaction frees pages that it took, so the file ends before its last page. Returns the records.
std::vector<std::string> write_lmdb_with_unwritten_pages() {
  const auto check = [](int status) { check_lmdb(status, "whole"); };
  fs::create_directory("whole");
  LmdbEnvironment environment;
  check(mdb_env_create(OutPointer(environment)));
  check(mdb_env_open(environment.get(), "whole", MDB_NOLOCK | MDB_NOSYNC, 0600));
  std::map<std::string, std::string> records;
  const auto change = [&](int first, int end, int first_deleted) {
    LmdbTransaction transaction;
    MDB_dbi database = 0;
    check(mdb_txn_begin(environment.get(), nullptr, 0, OutPointer(transaction)));
    check(mdb_dbi_open(transaction.get(), nullptr, 0, &database));
    for (int i = first; i < end; ++i) {
      std::string name = fmt::format("{:03}", i);
      std::string& record = records[name] = std::string(i < 12 ? 700 : 5000, 'a' + i % 26);
      MDB_val key{name.size(), name.data()};
      MDB_val value{record.size(), record.data()};
      check(mdb_put(transaction.get(), database, &key, &value, 0));
    }
    for (int i = first_deleted; i < end; ++i) {
      std::string name = fmt::format("{:03}", i);
      MDB_val key{name.size(), name.data()};
      check(mdb_del(transaction.get(), database, &key, nullptr));
      records.erase(name);
    }
    check(mdb_txn_commit(transaction.release()));
  };
  change(0, 16, 16);
  for (int i = 12; i < 15; ++i) change(i, i + 1, i + 1);
  change(16, 30, 20);
  MDB_envinfo extent;
  MDB_stat pages;
  check(mdb_env_info(environment.get(), &extent));
  check(mdb_env_stat(environment.get(), &pages));
  BOOST_TEST_REQUIRE(fs::file_size("whole/data.mdb") <= extent.me_last_pgno * pages.ms_psize);
  std::vector<std::string> values;
  for (const auto& [key, value] : records) values.push_back(value);
  return values;
}

std::vector<std::string> lmdb_records(const fs::path& folder) {
  const LmdbReader database(folder);
  std::vector<std::string> records;
  for (Index i = 0; i < database.size(); ++i) records.emplace_back(database.record(i));
  return records;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(array_files)

// The first has short columns, and more than one read takes. The second has several blocks of rows.
BOOST_DATA_TEST_CASE(threads_read_fortran_rows_in_any_order, (std::vector{7, 9001}), rows) {
  const Scratch scratch;
  write_file("rows.npy", fortran_counting_file(rows, rows == 7 ? 101 : 2, 3));
  const NpyReader array("rows.npy");
  const auto reads_rightly = [&](Index start) {
    for (Index i = 0; i < 40; ++i) {
      if (!counts_on(array, (start + i * i * 13) % rows)) return false;
    }
    return counts_on(array, rows - 1);
  };
  std::vector<std::future<bool>> threads;
  for (const Index start : {0, 0, 4095})
    threads.push_back(std::async(std::launch::async, reads_rightly, start));
  for (std::future<bool>& thread : threads) BOOST_TEST(thread.get());
}

BOOST_AUTO_TEST_CASE(a_row_of_a_fortran_file_needs_little_of_the_file) {
  const Scratch scratch;
  const Shape shape{Index{1} << 34, 2, 3};
  const std::string start = npy_start(">f8", shape, true);
  write_file("sparse.npy", start);
  fs::resize_file("sparse.npy", start.size() + 8 * shape.count());
  std::fstream file("sparse.npy", std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(std::ssize(start) + 8 * (2 * shape[0] - 1)) << "\x3f\xf8" << std::flush;
  const NpyReader array("sparse.npy");
  BOOST_TEST(array.row_values(array.row_bytes(shape[0] - 1)) ==
             (std::vector<float>{0, 0, 0, 1.5, 0, 0}));
}

BOOST_DATA_TEST_CASE(an_absurd_array_is_refused, (std::vector{0, 1}), is_fortran) {
  const Scratch scratch;
  const Shape shape{1, Index{1} << 38};
  const std::string start = npy_start(">f8", shape, is_fortran != 0);
  write_file("rows.npy", start);
  expect_error([] { NpyReader("rows.npy"); }, {"rows.npy", "cut short"});
  fs::resize_file("rows.npy", start.size() + 8 * shape.count());
  expect_error([] { NpyReader("rows.npy"); }, {"rows.npy", "memory"});
}

BOOST_AUTO_TEST_CASE(an_lmdb_opens_without_its_unwritten_pages_but_not_without_others) {
  const Scratch scratch;
  const std::vector<std::string> records = write_lmdb_with_unwritten_pages();
  BOOST_TEST((lmdb_records("whole") == records));
  for (Index bytes = fs::file_size("whole/data.mdb") - 1; bytes > 0; bytes -= 2048) {
    fs::resize_file("whole/data.mdb", bytes);
    expect_error([] { lmdb_records("whole"); }, {"whole", "cut short"});
  }
}

BOOST_AUTO_TEST_CASE(an_lmdb_may_be_one_file) {
  const Scratch scratch;
  const std::vector<std::string> records = write_lmdb_with_unwritten_pages();
  fs::copy_file("whole/data.mdb", "one.lmdb");
  write_database_classes("whole", {"cat"});
  for (const char* path : {"one.lmdb", "whole/data.mdb"}) {
    BOOST_TEST(stored_backend(path).value_or("") == "lmdb");
    BOOST_TEST(open_database(path, "")->size() == std::ssize(records));
  }
  BOOST_TEST(read_database_classes("one.lmdb").empty());
  BOOST_TEST(read_database_classes("whole/data.mdb").size() == 1);
  BOOST_TEST(!stored_backend("whole/lockstep_classes.txt"));
}

BOOST_AUTO_TEST_CASE(the_format_of_a_later_lmdb_is_named) {
  const Scratch scratch;
  write_file("data.mdb", std::string(8192, '\0').replace(24, 5, "\xDE\xC0\xEF\xBE\x03"));
  expect_error([] { LmdbReader("."); }, {"LMDB 1.0", "mdb_dump"});
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(mutation)

BOOST_AUTO_TEST_CASE(of_npy_files) {
  const Scratch scratch;
  write_file("ints", fortran_counting_file(5, 4, 3));
  write_file("halves", npy_start(">f2", {30, 7}, true) + std::string(420, '\x3c'));
  write_file("longs", npy_start(">u8", {3, 2, 2}, false) + std::string(96, '\0'));
  const std::vector originals{fs::absolute("ints"), fs::absolute("halves"), fs::absolute("longs")};
  try_mutants(originals, 1200, mutated_bytes, [](const fs::path& mutant, auto&, Random&) {
    const NpyReader array(mutant);
    for (Index row = 0; row < std::min<Index>(array.shape()[0], 100); ++row)
      array.row_values(array.row_bytes(row));
  });
}

BOOST_AUTO_TEST_CASE(of_lmdbs) {
  const Scratch scratch;
  write_lmdb_with_unwritten_pages();
  try_mutants({fs::absolute("whole/data.mdb")}, 800, mutated_bytes,
              [](const fs::path& mutant, auto&, Random&) { lmdb_records(mutant); });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
