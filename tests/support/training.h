// Whole training runs, and the small smooth net on which they can be compared over many steps.
#pragma once

#include <string>
#include <vector>

#include "solver/solver.h"
#include "support/files.h"

namespace lockstep::test {

struct Run {
  std::vector<float> losses;
  std::vector<float> tests;    // Every element of every test's outputs.
  std::vector<float> weights;  // With the running statistics.
};

Run train(const SolverConfig& config, const Context& context, SolverOptions options = {});

// The largest distance between any of their numbers.
double distance(const Run& actual, const Run& expected);

// A scratch folder with a `solver.prototxt` and a `net.prototxt`.
class Project {
 public:
  Project(const std::string& solver, const std::string& net);

  SolverConfig config(const std::string& changes = "") const {
    return SolverConfig("solver.prototxt", changes);
  }
  // Rewrites the net.
  void replace(const std::string& text, const std::string& with) const;

 private:
  Scratch scratch_;
};

// Unchanged, it takes 20 steps of 12 samples. It has no ReLU or maximum that rounding could flip.
struct SmoothProject : Project {
  SmoothProject();
};

}  // namespace lockstep::test
