#include "formats/lmdb.h"
#include "io/file.h"
#include "programs/command.h"
#include "proto/blob.pb.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

struct IdxFiles : Scratch {
  IdxFiles() {
    write_file("images", "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03uvwxyz"s);
    write_file("labels", "\0\0\x08\x01\0\0\0\x02\x07\xC8"s);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(convert_mnist_data, IdxFiles)

BOOST_AUTO_TEST_CASE(each_image_becomes_a_record) {
  BOOST_TEST_REQUIRE(std::system("gzip images") == 0);
  BOOST_TEST_REQUIRE(run_command("convert_mnist_data images.gz labels out/database/").status == 0);
  const LmdbReader database("out/database");
  BOOST_TEST_REQUIRE(database.size() == 2);
  proto::Datum datum;
  BOOST_TEST(datum.ParseFromString(std::string(database.record(1))));
  BOOST_TEST(datum.ShortDebugString().ends_with(
      R"(channels: 1 height: 1 width: 3 data: "xyz" label: 200)"));
}

BOOST_AUTO_TEST_CASE(bad_input_leaves_no_database) {
  expect_mentions(run_command("convert_mnist_data labels images database").output,
                  {"images first"});
  fs::resize_file("images", 20);
  expect_mentions(run_command("convert_mnist_data images labels database").output, {"cut short"});
  BOOST_TEST(!fs::exists("database"));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
