#include "support/mutation.h"

#include <array>
#include <fstream>

#include "core/error.h"
#include "support/expect.h"
#include "support/files.h"

namespace lockstep::test {
namespace {

// Formats have their structure at the ends of a file and at the starts of its pages. The rest is
// mostly numbers, of which any will do.
std::size_t place_to_damage(std::size_t size, Random& random) {
  constexpr std::size_t kPageBytes = 4096;
  const std::size_t near = random() % std::min<std::size_t>(size, 160);
  const std::size_t anywhere = random() % size;
  const std::array places{near, size - 1 - near, anywhere / kPageBytes * kPageBytes + near,
                          anywhere};
  return std::min(places[random() % places.size()], size - 1);
}

void damage_bytes(std::string& bytes, Random& random) {
  const std::size_t place = place_to_damage(bytes.size(), random);
  const std::size_t length = 1 + random() % 8;
  switch (random() % 10) {
    case 0: bytes.erase(place); break;
    case 1: bytes.erase(place, length); break;
    case 2: bytes.insert(place, bytes.substr(place, length)); break;
    case 3: bytes.replace(place, length, length, '\xff'); break;
    case 4: bytes.replace(place, length, length, '\0'); break;
    case 5: bytes.replace(place, length, length, static_cast<char>('0' + random() % 10)); break;
    default: bytes[place] = static_cast<char>(bytes[place] ^ 1 << random() % 8);
  }
}

int mutation_setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

}  // namespace

std::string mutated_bytes(const fs::path& original, Random& random) {
  std::string bytes = read_text(original);
  while (!bytes.empty()) {
    damage_bytes(bytes, random);
    if (random() % 3 != 0) break;
  }
  return bytes;
}

void try_mutants(const std::vector<fs::path>& originals, int usual_count, const Mutator& mutate,
                 const MutantUser& use) {
  BOOST_TEST_REQUIRE(!originals.empty());
  const Scratch scratch;
  const fs::path mutant = scratch.path() / "mutant";
  const int first = mutation_setting("LOCKSTEP_FIRST_MUTATION", 0);
  const int count = mutation_setting("LOCKSTEP_MUTATIONS", usual_count);
  int accepted = 0;
  for (int number = first; number < first + count; ++number) {
    Random random(number);
    const fs::path& original = originals[random() % originals.size()];
    const std::string origin = fmt::format("mutation {} of {}", number, original.string());
    std::ofstream(scratch.path() / "origin") << origin << '\n';
    std::ofstream(mutant, std::ios::binary) << mutate(original, random);
    BOOST_TEST_CHECKPOINT(origin);
    try {
      use(mutant, original, random);
      ++accepted;
    } catch (const Error&) {  // A refusal is as good as a result.
    } catch (const std::exception& error) {
      BOOST_ERROR(origin << " threw " << error.what());
    }
  }
  BOOST_TEST_MESSAGE(accepted << " of " << count << " mutants were accepted");
  BOOST_TEST((count < usual_count || (accepted > 0 && accepted < count)),
             accepted << " of " << count << " mutants were accepted, which tests little");
}

}  // namespace lockstep::test
