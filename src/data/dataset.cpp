#include "data/dataset.h"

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
