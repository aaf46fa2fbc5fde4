// The labels of a data set whose classes have names, such as those of its folders.
#pragma once

#include <string>
#include <vector>

namespace lockstep::inline data {

using ClassNames = std::vector<std::string>;  // By label.

// A set numbers its own classes from 0, and those numbers are its labels until it is told to use
// the labels of a model.
class ClassLabels {
 public:
  void add(const std::string& name, bool has_samples = true);
  // `names` must have every class that has samples. No thread may be reading the set.
  void assign(ClassNames names);

  const ClassNames& names() const { return names_; }
  // Its classes that have samples, and are not among `names`.
  std::vector<std::string> missing_from(const ClassNames& names) const;
  bool overlaps(const ClassNames& names) const {
    return missing_from(names).size() < with_samples_.size();
  }
  // `names`, and then its other classes.
  ClassNames appended_to(ClassNames names) const;

  // A number that is of no class, as in a database without names, is its own label.
  int label(int number) const {
    return number >= 0 && number < std::ssize(labels_) ? labels_[number] : number;
  }

 private:
  std::vector<std::string> own_;  // By number.
  std::vector<int> labels_;       // By number.
  std::vector<std::string> with_samples_;
  ClassNames names_;
};

}  // namespace lockstep::inline data
