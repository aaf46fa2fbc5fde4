#include "corpus/corpus.h"

#include <regex>

#include "core/error.h"

namespace lockstep::test {
namespace {

bool is_promised(const CorpusFile& file) {
  static const std::regex kOthers(
      "PSPNet|SENet|C3D|ECO|DenseNet|Slim-320|resnet50/(solver|train_val)\\.prototxt");
  return file.dialect != "other" || std::regex_search(file.name, kOthers);
}

bool names_foreign_feature(const std::string& message, const CorpusFile& file) {
  std::istringstream features(file.foreign_features);
  for (std::string feature; features >> feature;) {
    const std::string name = feature.substr(feature.find_first_of(".:") + 1);
    if (message.find('"' + name + '"') != std::string::npos) return true;
  }
  return false;
}

std::vector<CorpusFile> corpus_files(const std::string& kind) {
  std::vector<CorpusFile> files;
  std::istringstream index(read_text(corpus_folder() / "INDEX.tsv"));
  for (std::string line; std::getline(index, line);) {
    std::istringstream row(line);
    std::array<std::string, 6> cells;
    for (std::string& cell : cells) std::getline(row, cell, '\t');
    if (cells[3] == kind) files.push_back({cells[0], cells[4], cells[5]});
  }
  BOOST_REQUIRE(!files.empty());
  return files;
}

}  // namespace

fs::path corpus_folder() { return source_folder() / "../shared/corpus"; }

boost::test_tools::assertion_result has_corpus(boost::unit_test::test_unit_id test) {
  if (!has_source(test)) return false;
  if (fs::exists(corpus_folder() / "INDEX.tsv")) return true;
  fmt::print("SKIPPED: {}, since there is no corpus in {}\n",
             boost::unit_test::framework::get(test, boost::unit_test::TUT_ANY).full_name(),
             corpus_folder().string());
  return false;
}

bool runs_whole_corpus() { return std::getenv("LOCKSTEP_WHOLE_CORPUS") != nullptr; }

void for_each_file(const std::string& kind, const std::function<void(const CorpusFile&)>& body) {
  for (const CorpusFile& file : corpus_files(kind)) {
    BOOST_TEST_CONTEXT(file.name) {
      try {
        body(file);
      } catch (const Error& error) {
        BOOST_TEST_MESSAGE("refused: " << error.what());
        BOOST_TEST((!is_promised(file) && names_foreign_feature(error.what(), file)), error.what());
      }
    }
  }
}

}  // namespace lockstep::test
