// The labels of a data set whose classes have names, such as those of its folders.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace lockstep::inline data {

using ClassNames = std::vector<std::string>;  // By label.

// Where all classes are named by different numbers, such as "1", "10" and "2", a number in a list
// means the class of that name. Otherwise it is the label itself.
class NumberedClasses {
 public:
  NumberedClasses() = default;
  explicit NumberedClasses(const ClassNames& names);

  // A number that names no class gives a label beyond the last class. A negative one stays.
  int label(int number) const;

 private:
  std::map<int, int> labels_;  // By number.
};

// A data set numbers its own classes from 0. Those numbers are its labels until assign() gives it
// the labels that a model was trained with.
class ClassLabels {
 public:
  void add(const std::string& name, bool has_samples = true);
  // `names` must have every class that has samples. No thread may be reading the set.
  void assign(ClassNames names);

  const ClassNames& names() const { return names_; }
  // The set's classes that have samples, but are not among `names`.
  std::vector<std::string> missing_from(const ClassNames& names) const;
  bool overlaps(const ClassNames& names) const {
    return missing_from(names).size() < with_samples_.size();
  }
  // Returns `names`, followed by the set's classes that are missing from them.
  ClassNames appended_to(ClassNames names) const;

  // The label for one of the set's class numbers. A number without a name is its own label.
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
