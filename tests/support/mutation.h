// Seeded damage to files, which must then work or raise an Error.
//
// LOCKSTEP_MUTATIONS is the number of mutants of each kind, and LOCKSTEP_FIRST_MUTATION the number
// of the first, which is its seed. A crash leaves "mutant" and its "origin" in the scratch folder.
#pragma once

#include <filesystem>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace lockstep::test {

using Random = std::mt19937;
using Mutator = std::function<std::string(const std::filesystem::path& original, Random&)>;
using MutantUser = std::function<void(const std::filesystem::path& mutant,
                                      const std::filesystem::path& original, Random&)>;

// The file's contents, with a few bytes changed, added or cut off.
std::string mutated_bytes(const std::filesystem::path& original, Random& random);

// Works in a scratch folder, so the originals need absolute paths.
void try_mutants(const std::vector<std::filesystem::path>& originals, int usual_count,
                 const Mutator& mutate, const MutantUser& use);

}  // namespace lockstep::test
