#include <lmdb.h>
#include <sys/stat.h>

#include "data/datum.h"
#include "formats/caffe/blob.h"
#include "formats/lmdb.h"
#include "io/file.h"
#include "programs/command.h"
#include "support/data_sets.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

std::vector<std::string> lmdb_keys(const fs::path& folder) {
  LmdbEnvironment environment;
  LmdbTransaction transaction;
  Handle<MDB_cursor*, mdb_cursor_close> cursor;
  MDB_dbi database = 0;
  mdb_env_create(OutPointer(environment));
  check_lmdb(mdb_env_open(environment.get(), folder.c_str(), MDB_RDONLY | MDB_NOLOCK, 0), folder);
  mdb_txn_begin(environment.get(), nullptr, MDB_RDONLY, OutPointer(transaction));
  mdb_dbi_open(transaction.get(), nullptr, 0, &database);
  mdb_cursor_open(transaction.get(), database, OutPointer(cursor));
  std::vector<std::string> keys;
  for (MDB_val key, value; mdb_cursor_get(cursor.get(), &key, &value, MDB_NEXT) == 0;)
    keys.emplace_back(static_cast<const char*>(key.mv_data), key.mv_size);
  return keys;
}

std::vector<std::string> records_of(const fs::path& folder) {
  const auto database = open_database(folder);
  std::vector<std::string> records;
  std::string room;
  for (Index i = 0; i < database->size(); ++i) records.emplace_back(database->record(i, room));
  return records;
}

void expect_success(const std::string& command) {
  const Outcome outcome = run_command(command);
  BOOST_TEST_REQUIRE(outcome.status == 0, outcome.output);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(data_tools)

BOOST_AUTO_TEST_CASE(databases_hold_the_records_of_caffes_tools) {
  const Scratch scratch;
  fs::create_directory_symlink(data_folder() / "golden/files", "caffe");
  const proto::Datum gray = parse_datum(records_of("caffe/gray_resized_lmdb")[0]);
  for (const auto& [name, flags] : std::map<std::string, std::string>{
           {"raw_lmdb", ""},
           {"raw_leveldb", "-backend leveldb"},
           {"png_lmdb", "--encoded"},
           {"jpeg_lmdb", "--encode_type jpg"},
           {"gray_resized_lmdb", fmt::format("--gray --resize_height {} --resize_width {}",
                                             gray.height(), gray.width())}}) {
    expect_success(
        fmt::format("convert_imageset {} caffe/images/ caffe/images/list.txt {}", flags, name));
    BOOST_TEST((records_of(name) == records_of("caffe/" + name)), name);
    if (name.ends_with("lmdb")) BOOST_TEST(lmdb_keys(name) == lmdb_keys("caffe/" + name));
  }
  for (const char* name : {"raw_lmdb", "png_lmdb", "raw_leveldb"}) {
    expect_success(fmt::format("compute_image_mean {} mean", name));
    expect_close(read_blob_file("mean"), read_blob_file("caffe/mean.binaryproto"), 1e-6);
  }
}

BOOST_AUTO_TEST_CASE(a_conversion_that_fails_or_is_killed_leaves_nothing_to_train_on) {
  const DataSets sets;
  write_file("bad.txt", read_text("images.txt") + "gone.png 1\n");
  const Outcome failed = run_command("convert_imageset ./ bad.txt made");
  BOOST_TEST(failed.status == 1);
  expect_mentions(failed.output, {"bad.txt:8: ", "gone.png", "--skip_unreadable"});
  expect_mentions(run_command("convert_imageset --check_size ./ images.txt made").output,
                  {"images.txt:2", "23x29"});

  // It is killed once it has opened the pipe, by which time it has begun to write.
  write_file("stuck.txt", read_text("images.txt") + "pipe.png 1\n");
  BOOST_TEST_REQUIRE(mkfifo("pipe.png", 0600) == 0);
  BOOST_TEST(std::system(R"("$LOCKSTEP_BIN"/convert_imageset ./ stuck.txt made 2>log &
                            exec 3>pipe.png; kill -KILL $!; wait)") == 0);
  BOOST_TEST(!fs::exists("made"));
  int left = 0;
  for (const fs::path& folder : fs::directory_iterator(".")) {
    if (!folder.filename().string().starts_with("made")) continue;
    expect_error([&] { open_database(folder); }, {"did not finish"});
    ++left;
  }
  BOOST_TEST(left == 1);

  expect_success("convert_imageset --skip_unreadable --shuffle ./ bad.txt made");
  std::vector<int> labels;
  for (const std::string& record : records_of("made"))
    labels.push_back(parse_datum(record).label());
  BOOST_TEST(!std::ranges::is_sorted(labels));
  BOOST_TEST(std::ranges::is_permutation(labels, std::vector{0, 1, 2, 3, 4, 5, 6}));
}

BOOST_DATA_TEST_CASE(check_lists_every_bad_line, (std::vector{0, 2}), ranks) {
  const DataSets sets;
  fs::resize_file("clips/4/image_0007.jpg", 100);
  write_file("solver.prototxt", "net: 'net.prototxt' lr_policy: 'fixed' test_interval: 1");
  write_file("net.prototxt", data_layer("VideoData", R"(video_data_param { source: "clips.txt"
                 root_folder: "clips" batch_size: 2 modality: RGB new_length: 3 })") +
                                 R"(
      layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 7 } }
      layer { type: "SoftmaxWithLoss" bottom: ["fc", "label"] })");
  write_file("clips.txt", "0 10 0\n1 8 1\n2 2 2\n\n3 eight 3\n4 8 4\n5 8 7\ngone 8 6\n6 8 6\n");
  const Outcome outcome = run_command("trainer check --solver solver.prototxt --data", ranks);
  BOOST_TEST(outcome.status == 1);
  expect_mentions(
      outcome.output,
      {"clips.txt:1: there is no file " + (fs::current_path() / "clips/0/image_0009.jpg").string(),
       "clips.txt:3: ", "new_length is 3", "clips.txt:5: a line must be",
       "clips.txt:6: ", "image_0007.jpg", "clips.txt:7, ", "clips/5: there is a label 7",
       "clips.txt:8: ", "6 bad samples"});
  write_file("clips.txt", "0 8 0\n");
  expect_mentions(run_command("trainer check --solver solver.prototxt --data", ranks).output,
                  {"Every sample can be read."});
}

BOOST_AUTO_TEST_CASE(the_log_counts_skipped_samples_and_time_spent_waiting) {
  const Scratch scratch;
  save_image("large.png", pattern_image({1600, 1600}, 3, 0));
  write_file("list.txt", "large.png 0\nlarge.png 0\nlarge.png 0\ngone.png 0\n");
  write_file(
      "solver.prototxt",
      "lr_policy: 'fixed' max_iter: 21 display: 10 snapshot_after_train: false net_param {" +
          data_layer("ImageData", R"(skip_unreadable: true image_data_param { source: "list.txt"
                     new_height: 2 new_width: 2 })") +
          "layer { type: 'Silence' bottom: ['data', 'label'] } }");
  const Outcome outcome = run_command("trainer --cpu --solver solver.prototxt", 2);
  BOOST_TEST(outcome.status == 0);
  BOOST_TEST(occurrences(outcome.output, "Skipping list.txt:4: there is no file") == 1,
             outcome.output);
  expect_mentions(outcome.output, {" unreadable samples so far", "Waiting for data took "});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
