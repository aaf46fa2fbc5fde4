// Which members of a shard make a sample, and shards that are compressed.
#include <fmt/ranges.h>

#include "core/parallel.h"
#include "core/text.h"
#include "data/datasets/image_files.h"
#include "data/datasets/shard_samples.h"
#include "support/data_sets.h"
#include "support/expect.h"
#include "support/scoped_variable.h"

namespace lockstep::test {
namespace {

// Groups members of these names. Returns each sample's image (or "none"), label, caption and JSON,
// joined by "+". A member whose name has "photo" starts as a PNG does.
std::string samples_of(const std::string& names, const std::string& image_member = "") {
  std::vector<TarMember> members;
  for (const std::string& name : split_at_spaces(names)) {
    const bool is_png = name.find("photo") != std::string::npos;
    members.push_back({name, {std::ssize(members), 0}, is_png ? "\x89PNG\r\n\x1A\n" : "text"});
  }
  std::vector<std::string> samples;
  for (const ShardSample& sample : group_into_samples(members, image_member).samples) {
    std::string& text =
        samples.emplace_back(sample.image ? members[sample.image->offset].name : "none");
    for (const auto& part : {sample.label, sample.caption, sample.json}) {
      if (part) text += '+' + members[part->offset].name;
    }
  }
  return fmt::to_string(fmt::join(samples, " "));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(shards)

BOOST_AUTO_TEST_CASE(members_of_one_key_are_one_sample) {
  BOOST_TEST(samples_of("0.input.jpg 0.output.cls 0.outputs.txt 0.meta.json 0.depth.npy") ==
             "0.input.jpg+0.output.cls+0.outputs.txt+0.meta.json");
  BOOST_TEST(samples_of("1.txt v1.0/1.jpg 0.cls 1.jpg 0.JPG") ==
             "v1.0/1.jpg 0.JPG+0.cls 1.jpg+1.txt");
  BOOST_TEST(samples_of("0.depth.png 0.jpg 0.cls 0.coarse.cls") == "0.jpg+0.cls");
  BOOST_TEST(samples_of("cat.1.in.jpg cat.1.out.cls cat.2.in.jpg cat.2.out.cls") ==
             "cat.1.in.jpg+cat.1.out.cls cat.2.in.jpg+cat.2.out.cls");
}

BOOST_AUTO_TEST_CASE(file_names_with_dots_stay_apart) {
  for (const std::string names : {"cat.1.jpg cat.2.jpg dog.1.jpg dog.2.jpg", "cat.jpg cat.1.jpg",
                                  "john.doe.jpg john.smith.jpg", "a_jpg.rf.x1.jpg a_jpg.rf.y2.jpg"})
    BOOST_TEST(samples_of(names) == names);
  BOOST_TEST(samples_of("a.b.jpg a.b.cls a.c.jpg a.c.cls d.b.jpg d.b.cls d.c.jpg d.c.cls") ==
             "a.b.jpg+a.b.cls a.c.jpg+a.c.cls d.b.jpg+d.b.cls d.c.jpg+d.c.cls");
  BOOST_TEST(samples_of("a.x.png a.x.txt a.y.png a.y.txt b.x.png b.x.txt b.y.png b.y.txt") ==
             "a.x.png+a.x.txt a.y.png+a.y.txt b.x.png+b.x.txt b.y.png+b.y.txt");
  BOOST_TEST(samples_of("St.png St.Bernard.png St.Bernard.cls St.Louis.png") ==
             "St.png St.Bernard.png+St.Bernard.cls St.Louis.png");
  BOOST_TEST(samples_of("cat.1.jpg cat.2.cls") == "cat.1.jpg none+cat.2.cls");
}

BOOST_AUTO_TEST_CASE(a_field_picks_among_several_images) {
  const std::string stereo = "0.left.jpg 0.right.jpg 1.left.jpg 1.right.jpg";
  BOOST_TEST(samples_of(stereo, "right.jpg") == "0.right.jpg 1.right.jpg");
  BOOST_TEST(samples_of(stereo + " 2.right.jpg", "Left") == "0.left.jpg 1.left.jpg none");
  BOOST_TEST(samples_of("0.jpg 0.png 0.cls", "png") == "0.png+0.cls");
  BOOST_TEST(samples_of("7.0.jpg 7.1.jpg 7.cls", "1.jpg") == "7.1.jpg+7.cls");
  for (const char* names :
       {stereo.c_str(), "0.jpg 0.png", "0.a.jpg 0.b.jpg 0.cls", "7.0.jpg 7.1.jpg 7.cls"})
    expect_error([&] { samples_of(names); }, {"several images", "image_member"});
  expect_error([] { samples_of("0.jpg 0.jpg"); }, {"0.jpg twice"});
  expect_error([] { samples_of("7.0.png 7.1.png 7.json 7.txt"); }, {"image_member"});
  BOOST_TEST(samples_of("0.jpg 0.a.cls 0.b.cls") == "0.jpg");
  BOOST_TEST(samples_of("1.png 1.mask.png 2.mask.png 2.cls") == "1.png none+2.cls");
}

BOOST_AUTO_TEST_CASE(images_are_told_by_content_and_a_sample_without_one_counts) {
  BOOST_TEST(
      samples_of(
          "0.photo 0.cls photo1 2.txt 2.json 3.mp4 README.txt sha256sums.txt LICENSE ._0.jpg") ==
      "0.photo+0.cls photo1 none+2.txt+2.json none");
}

BOOST_AUTO_TEST_CASE(a_compressed_shard_gives_the_files_of_a_plain_one) {
  const DataSets sets;
  BOOST_TEST_REQUIRE(
      std::system("cd members && for i in 0 1 2 3 4 5; do tar czf ../$i.tgz $i.*; done && "
                  "tar cJf ../6.tgz 6.*") == 0);
  const auto plain = open_image_shards("part-*.tar", {});
  for (const Unpacking unpacking : {Unpacking::Latest, Unpacking::All}) {
    const auto packed = open_image_shards("*.tgz", {.unpacking = unpacking});
    BOOST_TEST_REQUIRE(packed->size() == DataSets::kSamples);
    std::vector<ImageFile> files(40);
    parallel_for(40, 4, [&](Index i) { files[i] = packed->read(3 * i % DataSets::kSamples); });
    for (Index i = 0; const ImageFile& file : files) {
      const ImageFile wanted = plain->read(3 * i++ % DataSets::kSamples);
      BOOST_TEST((file.bytes == wanted.bytes && file.label == wanted.label));
    }
  }
  std::string bytes = read_text("1.tgz");
  bytes[bytes.size() - 8] ^= 1;  // The checksum comes before the last four bytes.
  write_file("1.tgz", bytes);
  expect_error([] { decompress_tar("1.tgz", [](std::string_view) {}); }, {"1.tgz", "data check"});
  fs::resize_file("0.tgz", fs::file_size("0.tgz") / 2);
  expect_error([] { open_image_shards("0.tgz", {.unpacking = Unpacking::All}); },
               {"0.tgz", "whole tar"});
}

BOOST_AUTO_TEST_CASE(a_temporary_folder_that_fails_makes_no_sample_a_bad_one) {
  const DataSets sets;
  BOOST_TEST_REQUIRE(std::system("gzip part-0.tar") == 0);
  const ScopedVariable folder("TMPDIR", "gone");
  const auto packed = open_image_shards("part-0.tar.gz", {.unpacking = Unpacking::Latest});
  const auto ends_the_job = [](const std::runtime_error& error) {
    expect_mentions(error.what(), {"part-0.tar.gz", "Set TMPDIR"});
    return dynamic_cast<const Error*>(&error) == nullptr;
  };
  BOOST_CHECK_EXCEPTION(packed->read(0), std::runtime_error, ends_the_job);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
