// CSV and TSV files as spreadsheets save them, and labels other than one whole number.
#include "formats/class_list.h"
#include "io/file.h"
#include "support/data_sets.h"
#include "support/expect.h"

namespace lockstep::test {
namespace {

using Floats = std::vector<float>;

// Three images in set/img, and a table in set.
struct TableSet {
  TableSet() {
    for (int i = 0; const char* name : {"a.png", "b.png", "c.png", "c, \"3\";.png"})
      save_image(fs::path("set/img") / name, pattern_image({8, 8}, 3, std::min(i++, 2)));
    clean = read("set/img/a.png 1\nset/img/b.png 0\nset/img/c.png 2\n", "", "list.txt");
  }

  static Batches read(const std::string& text, const std::string& settings = "",
                      const std::string& file = "set/table.csv") {
    write_file(file, text);
    return read_batches(
        data_layer("ImageData", fmt::format("image_data_param {{ source: '{}' batch_size: 3 {} }}",
                                            file, settings)),
        1);
  }

  static void expect_refusal(const std::string& text, const std::vector<std::string>& message,
                             const std::string& settings = "") {
    expect_error([&] { read(text, settings); }, message);
  }

  Scratch scratch;
  Batches clean;
};

// A whole epoch of one of DataSets' layers, from another source.
Batches read_other_source(const std::string& kind, const std::string& list,
                          const std::string& table, const std::string& settings = "") {
  write_file("table.csv", table);
  std::string layer = DataSets::layers().at(kind);
  layer.replace(layer.find('\'' + list), list.size() + 2, "'table.csv' " + settings);
  return read_batches(layer, 2);
}

std::string rows_of(std::string_view form) {
  std::string rows;
  for (int i = 0; i < DataSets::kSamples; ++i) {
    const char* const extension = std::array{"jpg", "png", "webp", "bmp"}[i % 4];
    rows += fmt::format(fmt::runtime(form), i, extension) + '\n';
  }
  return rows;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(tables)

BOOST_FIXTURE_TEST_CASE(every_way_of_saving_gives_the_batches_of_the_list, TableSet) {
  for (const char* text : {
           "img/a.png,1\nimg/b.png,0\nimg/c.png,2",
           "path,label\nimg/a.png,1\nimg/b.png,0\nimg/c.png,2\n",
           "\xEF\xBB\xBFPATH ;Label \r\nimg/a.png;1\r\n;\r\nimg/b.png;0\r\nimg/c.png;2\r\n;\r\n",
           "file\tclass\rimg/a.png\t1.0\rimg/b.png\t0.0\rimg/c.png\t2e0\r",
           "Photos, of "
           "May\n\nExported,2026\n,\nlabel,path\n1,img/a.png\n0,img/b.png\n2,img/c.png\n",
           "Photos\nimg/a.png, 1\nimg/b.png, 0\nimg/c.png, 2\n",
           "sep=;\nlabel;path\n1,0;img/a.png\n0,0;img/b.png\n2,0;img/c.png\n",
           "\"path\",\"la\nbel\"\n\"img/a.png\",\"1\"\nimg/b.png,0\n\"img/c, \"\"3\"\";.png\",2\n",
           "\tpath\tlabel\n7\timg/a.png\t1\n8\timg/b.png\t0\n9\timg/c.png\t2\n",
           ",0,1\n0,img/a.png,1\n1,img/b.png,0\n2,img/c.png,2\n",
           "path,label,notes,\n,(id),,\nimg/a.png,1,,\nimg/b.png,0,,\nimg/c.png,2,,\n",
           "path,label\nimg\\a.png,dog\nimg\\b.png,\"cat, wild\"\nimg\\c.png, eel \n",
           "path,label\nset/img/a.png,1\nset/img/b.png,0\nimg/c.png,2\n",
       }) {
    for (const char* file : {"set/table.csv", "set/TABLE.TSV", "set/table.txt"})
      BOOST_TEST((read(text, "", file) == clean), file << ": " << text);
  }
}

BOOST_FIXTURE_TEST_CASE(a_plain_list_stays_one_under_any_name, TableSet) {
  save_image("set/set/img/a.png", pattern_image({8, 8}, 3, 5));  // Where a table would look first.
  for (const char* text : {"set/img/a.png 1\nset/img/b.png 0\nset/img/c, \"3\";.png 2\n",
                           "set/img/a.png\t1\nset/img/b.png\t0\nset/img/c.png\t2\n",
                           "set/img/a.png\t\t1\nset/img/b.png\t0\nset/img/c.png\t2\n",
                           "set/img/a.png\tbike\nset/img/b.png\t3 wheeler\nset/img/c.png\tcar\n",
                           "set/img/a.png 1.0\nset/img/b.png 0.0\nset/img/c.png 2.0\n",
                           "set/img/a.png b dog\nset/img/b.png a cat\nset/img/c.png c eel\n"}) {
    for (const char* file : {"set/table.csv", "set/table.txt"})
      BOOST_TEST((read(text, "", file) == clean), file << ": " << text);
  }
}

BOOST_FIXTURE_TEST_CASE(a_path_starts_from_the_root_folder_and_then_from_the_table, TableSet) {
  save_image("root/img/a.png", pattern_image({8, 8}, 3, 1));
  save_image("img/a.png", pattern_image({8, 8}, 3, 5));
  const std::string rest =
      fmt::format("img/b.png,0\n{},2\n", fs::absolute("set/img/c.png").string());
  BOOST_TEST((read("img/a.png,1\n" + rest) == clean));
  BOOST_TEST((read("img/a.png,1\n" + rest, "root_folder: 'root'") == read("img/b.png,1\n" + rest)));
}

BOOST_FIXTURE_TEST_CASE(several_numbers_are_targets, TableSet) {
  const Floats wanted{0.5F, 1, -2, 0, 1.234F, 1};
  for (const char* text :
       {"path,x,y\nimg/a.png,0.5,1\nimg/b.png,-2,0\nimg/c.png,1.234,1\n",
        "x;path;y\n0,5;img/a.png;TRUE\n-2;img/b.png;FALSE\n1,234;img/c.png;true\n",
        "path,0,1\nimg/a.png,\"0,5\",+1\nimg/b.png,-2,0\nimg/c.png,\"1,234\",1\n",
        "set/img/a.png .5 1\nset/img/b.png -2 0\nset/img/c.png 1234e-3\t1\n"}) {
    const Batches batches = read(text);
    BOOST_TEST(batches.data == clean.data);
    BOOST_TEST(batches.labels == wanted, text);
  }
  BOOST_TEST(read("img/a.png;1,234\nimg/b.png;2\nimg/c.png;3\n").labels == (Floats{1.234F, 2, 3}));
}

BOOST_FIXTURE_TEST_CASE(columns_are_chosen_by_name_or_number, TableSet) {
  const std::string text =
      "Title\nid,Thumb,Photo,Kind,x\n5,img/c.png,img/a.png,dog,7\n6,img/b.png,img/b.png,cat,8\n"
      "7,img/a.png,img/c.png,eel,9\n";
  BOOST_TEST((read(text, "path_column: 'photo' label_columns: 'KIND'") == clean));
  BOOST_TEST((read(text, "path_column: '3' label_columns: '4'") == clean));
  BOOST_TEST(read(text, "path_column: 'photo' label_columns: ['x', 'id']").labels ==
             (Floats{7, 5, 8, 6, 9, 7}));
  expect_refusal(text, {"\"Thumb\", \"Photo\"", "path_column"});
  expect_refusal(text, {"3 columns of labels", "\"Kind\"", "label_columns"},
                 "path_column: 'photo'");
  expect_refusal(text, {"no column \"Foto\"", "\"Photo\""}, "path_column: 'Foto'");
  expect_refusal("set/img/a.png 0\n", {"plain list"}, "label_columns: 'x'");
}

BOOST_FIXTURE_TEST_CASE(what_is_ambiguous_or_wrong_is_named, TableSet) {
  const auto expect = [](const std::string& a, const std::string& b, const std::string& c,
                         const std::vector<std::string>& message) {
    expect_refusal(fmt::format("path,y\nimg/a.png,{}\n\nimg/b.png,{}\nimg/c.png,{}\n", a, b, c),
                   message);
  };
  expect("1", "n/a", "2", {"table.csv:4: ", "\"n/a\""});
  expect("1", "2", "NaN", {"table.csv:5: ", "\"NaN\""});
  expect("1", "1e39", "2", {"table.csv:4: ", "\"1e39\""});
  expect("cat", "", "dog", {"table.csv:4: ", "\"y\" is empty"});
  expect("cat", "cat.", "dog", {"\"cat\" and \"cat.\""});
  expect("cat", "Cat", "dog", {"\"Cat\" and \"cat\"", "letter case"});
  expect("1", "\"1,234\"", "2", {"\"1,234\"", "decimals or thousands"});
  expect("\"0,5\"", "1.234", "2", {"table.csv:4: ", "\"1.234\"", "decimal comma"});
  expect("\"1,234.5\"", "\"2,000.0\"", "$3", {"table.csv:2: ", "grouped digits"});
  expect("0.5", "16777217", "2", {"table.csv:4: ", "16777217"});
  expect("1", "0,5", "2", {"table.csv:4: ", "3 cells", "quotes"});
  expect("cat", "\"dog", "eel", {"table.csv:4: ", "never closed"});
  expect("\"cat", "dog", "\"eel", {"table.csv:2: ", "never closed"});
  expect("\"cat", "dog", "eel\"", {"table.csv:2: ", "line break"});
  expect("3.5 kg", "4 kg", "12 kg", {"\"12 kg\"", "without units"});
  expect_refusal("img/a.png;950\nimg/b.png;1.200\n", {"\"1.200\"", "decimals or thousands"});
  expect_refusal("img/a.png;WAHR;FALSCH\n", {"\"WAHR\"", "1 and 0"});
  expect_refusal("img/a.png,1\n", {"no root folder gone"}, "root_folder: 'gone'");
  expect_refusal("path\nimg/a.png\n", {"no column of labels"});
  expect_refusal("path,label\n", {"names a file"});
  expect_refusal("id,label\na,1\nb,0\n", {"names a file", "root_folder"});
  expect_refusal("set/img/a.png 1 0\nset/img/b.png 1\n", {"table.csv:2: ", "1 label", "has 2"});
}

BOOST_FIXTURE_TEST_CASE(a_first_sample_that_is_wrong_is_not_taken_for_a_header, TableSet) {
  for (const std::string header : {"", "path,label\n"}) {
    const std::string place = header.empty() ? "table.csv:1: " : "table.csv:2: ";
    expect_refusal(header + "img/gone.png,1\nimg/b.png,0\n", {place, "set/img/gone.png"});
    expect_refusal(header + "img/a.pn,1\nimg/b.png,0\n", {place, "set/img/a.pn"});
    expect_refusal(header + "img/a,cat\nimg/b.png,cat\n", {place, "set/img/a"});
    expect_refusal(header + "img/8.heic,fox\nimg/9.heic,ant\nimg/b.png,cat\n", {place, "8.heic"});
  }
  expect_refusal("file,label\nmissing,fox\nimg/b.png,cat\n", {"table.csv:2: ", "set/missing"});
  expect_refusal("path,label\n,1\nimg/b.png,0\n", {"table.csv:2: ", "no path"});
}

BOOST_AUTO_TEST_CASE(clips_masks_and_hdf5_files_are_listed_in_tables_too) {
  const DataSets sets;
  const auto from_list = [](const char* kind) {
    return read_batches(DataSets::layers().at(kind), 2);
  };
  for (const std::string& table :
       {rows_of("{0},8,{0}"), "Label;Frames;Folder\n" + rows_of("{0};8,0;{0}"),
        "video,length,action\n" + rows_of("clips/{0},8,class {0}")})
    BOOST_TEST((read_other_source("rgb", "clips.txt", table) == from_list("rgb")), table);
  const std::string unnamed = "a,b,c\n" + rows_of("clips/{0},{0},8");
  BOOST_TEST((read_other_source("rgb", "clips.txt", unnamed,
                                "frames_column: 'c' path_column: 'a'") == from_list("rgb")));
  expect_error([&] { read_other_source("rgb", "clips.txt", unnamed, "path_column: 'a'"); },
               {"frames_column"});

  for (const std::string& table :
       {rows_of("classes/{0}/a.{1},labels/{0}.png"),
        "id;Mask;Image\n" + rows_of("{0};labels/{0}.png;classes/{0}/a.{1}")})
    BOOST_TEST((read_other_source("segmentation", "pairs.txt", table) == from_list("segmentation")),
               table);

  BOOST_TEST(
      (read_other_source("hdf5", "hdf5.txt", "rows,file\n3,0.h5\n4,3.h5\n") == from_list("hdf5")));
}

BOOST_AUTO_TEST_CASE(class_names_come_from_a_list_or_a_table) {
  const Scratch scratch;
  const auto names_in = [](const char* file, const char* text) {
    write_file(file, text);
    return read_class_names(file);
  };
  const std::vector<std::string> wanted{"tench, Tinca", "cat"};
  BOOST_TEST(names_in("names.txt", "tench, Tinca\ncat\n") == wanted);
  for (const char* text : {"tench, Tinca\ncat\n", "Name\n\"tench, Tinca\"\ncat\n",
                           "Fish\nid,name\n0,\"tench, Tinca\"\n1,cat\n", "cat;1\ntench, Tinca;0\n"})
    BOOST_TEST(names_in("names.csv", text) == wanted, text);
  expect_error([&] { names_in("names.csv", "1,cat\n2,dog\n"); }, {"no class 0"});
  expect_error([&] { names_in("names.csv", "0,cat\n0,dog\n"); }, {"names.csv:2: "});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
