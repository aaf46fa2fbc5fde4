#include "data/dataset.h"

#include <cmath>
#include <map>

#include "core/error.h"

namespace lockstep::inline data {

Fields Dataset::fields() const {
  const Index tries = std::min<Index>(size(), 1000);
  for (Index i = 0; i < tries; ++i) {
    try {
      return read({i * size() / tries}).fields;
    } catch (const Error&) {
      // It is reported when its turn comes.
    }
  }
  return read_sample(*this, {0}).fields;
}

std::string location_of(const Dataset& dataset, Index index) {
  try {
    const std::string path = dataset.path(index);
    return dataset.place(index) + (path.empty() ? "" : ", " + path);
  } catch (const Error&) {
    return dataset.place(index);  // A malformed line has no path.
  }
}

std::vector<std::vector<Index>> samples_by_class(const Dataset& dataset) {
  std::map<float, std::vector<Index>> by_label;
  for (Index i = 0; i < dataset.size(); ++i) {
    std::vector<float> label;
    try {
      label = dataset.whole_top(i, 1);
    } catch (const Error&) {
      continue;  // `trainer check --data` lists it.
    }
    if (label.size() != 1 || label[0] != std::trunc(label[0]))
      fail("{}: its label is not one class. Remove balance_classes.", dataset.place(i));
    by_label[label[0]].push_back(i);
  }
  if (by_label.empty()) fail("balance_classes finds no labelled sample. Remove it.");
  std::vector<std::vector<Index>> classes;
  for (auto& [label, samples] : by_label) classes.push_back(std::move(samples));
  std::ranges::sort(classes);  // So the draws do not depend on which labels the classes have got.
  return classes;
}

Sample read_sample(const Dataset& dataset, const ReadRequest& request) {
  try {
    Sample sample = dataset.read(request);
    sample.index = request.index;
    return sample;
  } catch (const Error& error) {
    fail("{}: {}", dataset.place(request.index), error.what());
  }
}

}  // namespace lockstep::inline data
