// Lists as people save them, and the samples in them that cannot be read.
#include <random>

#include "formats/list_file.h"
#include "io/file.h"
#include "support/data_sets.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

Batches read_image_list(const std::string& text, const std::string& settings = "") {
  write_file("list.txt", text);
  return read_batches(data_layer("ImageData",
                                 "transform_param { crop_size: 8 } image_data_param "
                                 "{ source: 'list.txt' batch_size: 3 " +
                                     settings + " }"),
                      2);
}

Batches read_clip_list(const std::string& text, const std::string& settings = "") {
  write_file("list.txt", text);
  return read_batches(data_layer("VideoData",
                                 "video_data_param { source: 'list.txt' batch_size: 2 "
                                 "modality: RGB " +
                                     settings + " }"),
                      20);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(lists)

BOOST_AUTO_TEST_CASE(harmless_variations_give_the_same_batches) {
  const Scratch scratch;
  for (int i = 0; const char* name :
                  {"a.png", "b.png", "c.png", "my photos/a 1.png", "Größe/猫 2.png", "c  3.png"})
    save_image(name, pattern_image({9, 9}, 3, i++ % 3));
  const Batches clean = read_image_list("a.png 0\nb.png 1\nc.png 2\n");
  for (const char* text :
       {"my photos/a 1.png 0\nGröße/猫 2.png 1\nc  3.png 2\n", "a.png\t0\nb.png \t 1\nc.png   2\n",
        "a.png 0\r\nb.png 1\r\nc.png 2\r\n", "a.png 0\rb.png 1\rc.png 2\r",
        "\xEF\xBB\xBF"
        "a.png 0\n\xEF\xBB\xBF"
        "b.png 1\nc.png 2\n",
        "\n\na.png 0\n \t\nb.png 1\r\n\r\nc.png 2\n\n", "  a.png 0  \nb.png 1\t\nc.png 2 ",
        "a.png 0\nb.png 1\nc.png 2"}) {
    BOOST_TEST((read_image_list(text) == clean), text);
  }
  for (const std::string& root : {std::string("my photos"), std::string("my photos/"),
                                  (scratch.path() / "my photos").string()})
    BOOST_TEST((read_image_list("a 1.png 0\n../b.png 1\n../c.png 2",
                                "root_folder: '" + root + "'") == clean));
}

BOOST_AUTO_TEST_CASE(a_bad_line_or_an_empty_list_is_an_error_with_its_place) {
  const Scratch scratch;
  save_image("a.png", pattern_image({9, 9}, 3, 0));
  const auto expect = [](const std::string& text, const std::vector<std::string>& message) {
    expect_error([&] { read_image_list(text, "skip_unreadable: true"); }, message);
  };
  expect("a.png 0\r\n\r\na.png\r\n", {"list.txt:3: a line must be \"path label\""});
  expect("a.png:0\n", {"list.txt:1:", "\"path label\"", "spaces or tabs"});
  expect("a.png 0\na.png cat\n", {"list.txt:2:", "\"cat\" is not a finite number"});
  expect("a.png 99999999999\n", {"list.txt:1:", "99999999999"});
  expect("", {"list.txt:1:", "empty"});
  expect(" \n\n", {"list.txt:1:", "empty"});
  expect(std::string("\xFF\xFE"
                     "a\0.\0",
                     6),
         {"list.txt", "UTF-16"});
  expect(std::string(100'000, 'a'), {"list.txt:1:", "longer than"});
  expect("gone.png 0\n", {"list.txt:1:", "gone.png"});
  expect_error([] { read_image_list("a.png 0", "root_folder: 'gone'"); }, {"no root folder gone"});
}

BOOST_AUTO_TEST_CASE(a_bad_image_is_named_with_its_line_and_full_path) {
  const Scratch scratch;
  save_image("a.jpg", pattern_image({40, 40}, 3, 0));
  const std::string whole = read_text("a.jpg");
  write_file("short.jpg", whole.substr(0, whole.size() - 30));
  write_file("empty.jpg", "");
  // The height and the width follow the frame's marker, its length and its precision.
  write_file("huge.jpg",
             std::string(whole).replace(whole.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60"));
  for (const std::string name : {"gone.jpg", "short.jpg", "empty.jpg", "huge.jpg"}) {
    const std::string list = "a.jpg 0\n\n" + name + " 1\n";
    expect_error([&] { read_image_list(list); },
                 {"layer \"data\"", "list.txt:3: ", scratch.path() / name});
    expect_close(read_image_list(list, "skip_unreadable: true").labels, std::vector<float>(6), 0);
  }
}

BOOST_AUTO_TEST_CASE(a_clip_that_lacks_frames_is_named_with_what_is_there) {
  const DataSets sets;
  const std::string folder = fs::current_path() / "clips/1";
  const auto expect = [](const char* list, const char* settings,
                         const std::vector<std::string>& message) {
    expect_error([&] { read_clip_list(list, settings); }, message);
  };
  expect("clips/0 8 0\nclips/1 10 1", "num_segments: 5",
         {"list.txt:2: ", folder + "/image_00", "10 frames", "image_0008.jpg"});
  expect("clips/0 8 0\nclips/1 2 1", "new_length: 3", {"list.txt:2: ", folder, "new_length is 3"});
  expect("clips/1 8 1", "name_pattern: 'img_%04d.jpg'",
         {folder + "/img_000", "\"img_%04d.jpg\"", "image_0008.jpg"});
  expect("1 8 1", "", {fs::current_path() / "1/image_000", "root_folder", "working directory"});
  for (const char* pattern :
       {"name_pattern: '%s%n'", "name_pattern: 'a.jpg'", "name_pattern: '%c_%d'"})
    expect("clips/1 8 1", pattern, {"name_pattern", "RGB"});
}

BOOST_AUTO_TEST_CASE(any_names_come_back_from_a_list) {
  std::mt19937 random(1);
  std::vector<std::string> names{""};
  NameList list;
  for (int i = 0; i < 1000; ++i) {
    std::string name = names.back().substr(0, random() % 400);
    name.append(random() % 200, static_cast<char>(random()));
    list.push_back(names.emplace_back(std::move(name)));
  }
  for (Index i = 0; i < 1000; ++i) BOOST_TEST_REQUIRE(list[i] == names[i + 1]);
}

// The file is read in pieces of 64 KiB, whose ends then fall on every part of a line.
BOOST_AUTO_TEST_CASE(line_numbers_hold_across_a_long_file) {
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 100'000; ++i)
    text += fmt::format("{:05}\r\n{}", i, i % 1000 == 0 ? "\r\n" : "");
  write_file("list.txt", text);
  const ListFile list("list.txt", "list");
  BOOST_TEST(list.size() == 100'000);
  BOOST_TEST(list[99'999] == "99999");
  BOOST_TEST(list.place(99'999) == "list.txt:100100");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
