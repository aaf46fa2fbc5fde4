// Other people's Caffe files, which lie beside the checkout in ../shared/corpus.
#pragma once

#include <string>
#include <vector>

#include "support/files.h"

namespace lockstep::test {

fs::path corpus_folder();
boost::test_tools::assertion_result has_corpus(boost::unit_test::test_unit_id test);
// Whether LOCKSTEP_WHOLE_CORPUS asks for the nets that take minutes in all.
bool runs_whole_corpus();

struct CorpusFile {
  std::string path() const { return corpus_folder() / name; }

  std::string name;
  std::string dialect;
  std::string foreign_features;  // "Solver.larc type:Permute".
};

// Runs `body` on each file of a kind in INDEX.tsv. An Error fails the test, unless we do not
// promise to read that file and the message names a feature of it that neither dialect has.
void for_each_file(const std::string& kind, const std::function<void(const CorpusFile&)>& body);

}  // namespace lockstep::test
