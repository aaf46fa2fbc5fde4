#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "formats/caffe/net_file.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/database_writer.h"
#include "formats/lmdb.h"
#include "io/atomic_file.h"
#include "io/file.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
BOOST_FIXTURE_TEST_SUITE(formats, Scratch)

BOOST_AUTO_TEST_CASE(a_prototxt_reads_alike_however_it_was_saved) {
  write_file("clean", "name: \"net\"\nlayer {\n  name: \"a\"\n}\nlayer { top: \"b\" }\n");
  write_file("typed",
             "\xEF\xBB\xBFname: 'net' # caf\xC3\xA9 \xE9\r\nlayer: "
             "{\r\n\tname:\t'a'\r\n}\r\nlayer{top:['b']}");
  const NetDescription clean = read_net("clean");
  const NetDescription typed = read_net("typed");
  write_file("returns", "# A comment.\rname: 'net'\r\n");
  BOOST_TEST(read_net("returns").options.name() == "net");
  BOOST_TEST(typed.options.name() == "net");
  BOOST_TEST_REQUIRE(typed.layers.size() == 2U);
  BOOST_TEST(typed.layers[0].config.DebugString() == clean.layers[0].config.DebugString());
  BOOST_TEST(typed.layers[1].config.DebugString() == clean.layers[1].config.DebugString());
  BOOST_TEST(typed.layers[1].line == "typed:5");
}

BOOST_AUTO_TEST_CASE(every_unknown_field_is_named_with_its_line) {
  expect_error(
      [] { parse_net("layer {\n convolution_parm\n { pad: 1 }\n pooling_param { strid: 2 } }"); },
      {"net.prototxt:2: LayerParameter has no field \"convolution_parm\"", "\"convolution_param\"?",
       "net.prototxt:4:", "\"stride\"?"});
}

BOOST_AUTO_TEST_CASE(bad_syntax_is_named_with_its_line) {
  expect_error([] { parse_net("name: 'a'\nlayer { name: 3 }"); }, {"net.prototxt:2:"});
  expect_error([] { parse_net("[a.b]: 3"); }, {"net.prototxt:1:", "a.b"});
  expect_error([] { parse_net("\nname: “a”"); }, {"net.prototxt:2:", "curly quote"});
  std::string deep;
  for (int i = 0; i < 10000; ++i) deep += "x {";
  expect_error([&] { parse_net(deep); }, {"too deep"});
}

BOOST_AUTO_TEST_CASE(rules_select_layers) {
  const auto selected = [](const std::string& rule) {
    return parse_net("state { level: 2 stage: 'a' } layer { " + rule + " }").layers.size() == 1;
  };
  BOOST_TEST(selected("include { phase: TEST } include { stage: 'a' min_level: 2 max_level: 2 }"));
  BOOST_TEST(!selected("include { phase: TRAIN stage: ['a', 'b'] }"));
  BOOST_TEST(!selected("include { not_stage: 'a' }"));
  BOOST_TEST(!selected("exclude { max_level: 2 }"));
  BOOST_TEST(selected("exclude { min_level: 3 }"));
  expect_error([&] { selected("include {} exclude {}"); }, {"not both"});
}

BOOST_AUTO_TEST_CASE(a_mixed_up_file_is_called_what_it_is) {
  const fs::path golden = data_folder() / "golden/solvers/sgd";
  const std::string weights = golden / "init.caffemodel";
  write_file("pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
  write_file("half", read_text(weights).substr(0, 700));
  write_file("wide", std::string("\xFF\xFEn\0a\0", 6));
  write_file("empty", "");
  write_file("net.pth", "PK\3\4" + std::string(26, '\0') + "net/data.pkl");
  expect_error([] { read_caffemodel("net.pth"); }, {"PyTorch", "safetensors"});
  expect_error([&] { read_net(weights); }, {weights, "holds weights"});
  expect_error([&] { read_solverstate(weights); }, {"Pass it to --weights"});
  expect_error([&] { read_caffemodel(golden / "expected_iter_6.solverstate"); },
               {"Pass it to --snapshot"});
  expect_error([&] { read_caffemodel(golden / "net.prototxt"); }, {"it is text"});
  expect_error([] { read_caffemodel("pointer"); }, {"git lfs pull"});
  expect_error([] { read_caffemodel("half"); }, {"half", "cut short"});
  expect_error([] { read_caffemodel("empty"); }, {"empty"});
  fs::create_symlink("loop", "loop");
  expect_error([] { read_caffemodel("loop"); }, {"cannot read the weights file loop"});
  expect_error([] { read_net("wide"); }, {"UTF-8"});
  expect_error([] { read_net("."); }, {"Is a directory"});
  expect_error([] { read_net("/dev/zero"); }, {"too large for the net file"});
}

BOOST_AUTO_TEST_CASE(old_weights_files_are_read) {
  const auto old = read_caffemodel(data_folder() / "golden/files/v1/weights.caffemodel");
  const auto upgraded = read_caffemodel(data_folder() / "golden/files/v1/upgraded.caffemodel");
  BOOST_TEST_REQUIRE(old.size() == upgraded.size());
  BOOST_TEST(old.back().blobs[0].fits(upgraded.back().blobs[0].tensor.shape));
  BOOST_TEST(old.back().blobs[0].tensor.values == upgraded.back().blobs[0].tensor.values);
}

BOOST_AUTO_TEST_CASE(an_atomic_file_replaces_the_old_one_only_when_committed) {
  const auto file_count = [&] { return std::distance(fs::directory_iterator(path()), {}); };
  write_file("file", "old");
  AtomicFile("file").append("abandoned");
  BOOST_TEST(file_count() == 1);

  AtomicFile file("file");
  file.append("?? rows:");
  file.overwrite_start("02");
  file.append(" a b");
  file.close();
  BOOST_TEST(read_text("file") == "old");
  file.commit();
  BOOST_TEST(read_text("file") == "02 rows: a b");
  BOOST_TEST(file.size() == 12);
  BOOST_TEST(file_count() == 1);
}

BOOST_AUTO_TEST_CASE(a_pipe_is_written_to_and_not_replaced) {
  BOOST_TEST_REQUIRE(mkfifo("pipe", 0600) == 0);
  const Handle<std::FILE*, std::fclose> reader(fdopen(open("pipe", O_RDONLY | O_NONBLOCK), "r"));
  prepare_to_write("pipe");
  write_file("pipe", "digraph");
  std::string received(7, ' ');
  BOOST_TEST(std::fread(received.data(), 1, 7, reader.get()) == 7U);
  BOOST_TEST(received == "digraph");
  BOOST_TEST(fs::is_fifo("pipe"));
}

BOOST_AUTO_TEST_CASE(a_part_of_a_file_may_pass_a_gibibyte) {
  constexpr Index kFar = Index{1} << 30;
  write_file("sparse", "ab");
  fs::resize_file("sparse", kFar);
  std::ofstream("sparse", std::ios::app) << "yz";
  const std::string part = read_file_part("sparse", {1, kFar + 1});
  BOOST_TEST((std::ssize(part) == kFar + 1 && part.starts_with('b') && part.ends_with("yz")));
  expect_error([] { read_file_part("sparse", {kFar, 3}); }, {"sparse", "cut short"});
}

BOOST_AUTO_TEST_CASE(an_unfinished_database_leaves_nothing) {
  DatabaseWriter("database").put("key", "value");
  BOOST_TEST(fs::is_empty(path()));
}

BOOST_AUTO_TEST_CASE(a_database_grows_past_its_first_map) {
  DatabaseWriter writer("database");
  const std::string large(35 << 20, 'x');
  for (const char* key : {"a", "b", "c", "d"}) writer.put(key, large);
  writer.finish();
  BOOST_TEST(fs::file_size("database/data.mdb") > 4 * large.size());
}

BOOST_AUTO_TEST_CASE(a_damaged_database_is_refused) {
  write_images("database", 100, {3, 20, 20}, 2);
  expect_error([] { DatabaseWriter("database"); }, {"exists already"});
  fs::resize_file("database/data.mdb", fs::file_size("database/data.mdb") / 2);
  expect_error([] { LmdbReader("database"); }, {"cut short"});
  write_images("holed", 100, {3, 4, 4}, 2);
  const std::string whole = read_text("holed/data.mdb");
  for (std::size_t page = 2 * 4096; page < whole.size(); page += 4096) {
    write_file("holed/data.mdb", std::string(whole).replace(page, 4096, 4096, '\0'));
    expect_error([] { LmdbReader("holed"); }, {"database", "again"});
  }
  write_file("database/data.mdb", std::string(20000, 'x'));
  expect_error([] { LmdbReader("database"); }, {"not an LMDB file"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
