// Damaged files work or raise an Error. This finds the most in a build with SANITIZE set.
#include <cmath>
#include <fstream>

#include "data/datasets/image_files.h"
#include "formats/caffe/snapshot_files.h"
#include "formats/tar.h"
#include "io/file.h"
#include "net/weights.h"
#include "solver/solver.h"
#include "support/data_sets.h"
#include "support/files.h"
#include "support/mutation.h"
#include "support/nets.h"
#include "support/small_device.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

using Pieces = std::vector<std::string>;
using Paths = std::vector<fs::path>;

const auto& any_of(const auto& choices, Random& random) {
  return choices[random() % std::size(choices)];
}

// Each piece ends with a run of the separators.
Pieces cut(const std::string& text, const char* separators) {
  Pieces pieces;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    end = text.find_first_not_of(separators, text.find_first_of(separators, start));
    pieces.push_back(text.substr(start, end - start));
  }
  return pieces;
}

std::string spliced(const Pieces& pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

constexpr const char* kSpaces = " :\t\r\n";

Pieces tokens_of(const std::string& text) { return cut(text, kSpaces); }
std::string word_of(const std::string& token) {
  return token.substr(0, token.find_first_of(kSpaces));
}

// Drops, doubles or swaps a piece.
std::string rearranged(Pieces pieces, Random& random) {
  if (pieces.empty()) return "";
  std::string& piece = pieces[random() % pieces.size()];
  switch (random() % 3) {
    case 0: piece.clear(); break;
    case 1: piece += piece; break;
    default: piece.swap(pieces[random() % pieces.size()]);
  }
  return spliced(pieces);
}

// Replaces a suitable token, and sometimes its like too, so that sizes which must agree still do.
std::string with_token(const std::string& text, const auto& is_suitable, const std::string& token,
                       Random& random) {
  const Pieces tokens = tokens_of(text);
  std::vector<std::size_t> places;
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (is_suitable(tokens[i - 1], tokens[i])) places.push_back(i);
  }
  if (places.empty()) return text;
  const std::size_t chosen = any_of(places, random);
  const bool everywhere = random() % 2 == 0;
  Pieces result = tokens;
  for (const std::size_t i : places) {
    const bool is_alike = word_of(tokens[i]) == word_of(tokens[chosen]);
    if (i == chosen || (everywhere && is_alike)) result[i] = token + '\n';
  }
  return spliced(result);
}

// Adds a field to one of the blocks such as `pooling_param {`.
std::string with_field(const std::string& text, const std::string& number, Random& random) {
  Pieces tokens = tokens_of(text);
  std::vector<std::pair<std::size_t, const google::protobuf::FieldDescriptor*>> choices;
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (tokens[i][0] != '{') continue;
    const auto* block =
        proto::LayerParameter::descriptor()->FindFieldByName(word_of(tokens[i - 1]));
    if (block == nullptr || block->message_type() == nullptr) continue;
    for (int k = 0; k < block->message_type()->field_count(); ++k)
      choices.emplace_back(i, block->message_type()->field(k));
  }
  if (choices.empty()) return text;
  const auto [place, field] = any_of(choices, random);
  const bool is_choice = field->type() == field->TYPE_BOOL || field->type() == field->TYPE_ENUM;
  tokens[place].insert(
      1, fmt::format(" {}: {} ", field->name(), is_choice ? std::to_string(random() % 2) : number));
  return spliced(tokens);
}

std::string mutated_text(const std::string& text, Random& random) {
  constexpr std::array kNumbers{"0",
                                "0",
                                "1",
                                "1",
                                "-1",
                                "-1",
                                "2",
                                "3",
                                "-3",
                                "33",
                                "4097",
                                "65536",
                                "16777216",
                                "2147483647",
                                "4294967295",
                                "-2147483648",
                                "1e38",
                                "nan",
                                "1000000000000",
                                "9223372036854775807"};
  const auto is_number = [](const std::string& /*field*/, const std::string& token) {
    return token[0] == '-' || (token[0] >= '0' && token[0] <= '9');
  };
  const auto is_type = [](const std::string& field, const std::string& token) {
    return field.starts_with("type") && token.size() > 1 && token[1] >= 'A' && token[1] <= 'Z';
  };
  static const Pieces kTypes = built_in_types();
  // Most are of the kinds that get past the parser.
  const unsigned kind = random() % 20;
  const std::string number = any_of(kNumbers, random);
  const std::string type = '"' + any_of(kTypes, random) + '"';
  if (kind < 8) return with_token(text, is_number, number, random);
  if (kind < 11) return with_field(text, number, random);
  if (kind < 15) return with_token(text, is_type, type, random);
  if (kind < 18) return rearranged(cut(text, "\n"), random);
  if (kind < 19) return rearranged(tokens_of(text), random);
  return text.substr(0, random() % (text.size() + 1));
}

// With a sixteenth of their channels, most published nets fit the small device.
std::string narrowed(const std::string& text) {
  Pieces tokens = tokens_of(text);
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (!tokens[i - 1].starts_with("num_output") && !tokens[i - 1].starts_with("group")) continue;
    const int number = std::atoi(tokens[i].c_str());
    if (number > 0 && number % 16 == 0) tokens[i] = fmt::format("{}\n", number / 16);
  }
  return spliced(tokens);
}

std::string mutated_prototxt(const fs::path& original, Random& random) {
  std::string text = narrowed(read_text(original));
  do {
    text = mutated_text(text, random);
  } while (random() % 3 == 0);
  return text;
}

Paths files_in(const fs::path& folder, std::string_view ending) {
  Paths paths;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().string().ends_with(ending)) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

Paths golden(const std::string& folder, std::string_view ending) {
  return files_in(data_folder() / "golden" / folder, ending);
}

fs::path corpus_folder() { return source_folder() / "../shared/corpus"; }

boost::test_tools::assertion_result has_corpus(boost::unit_test::test_unit_id test) {
  if (!has_source(test)) return false;
  if (fs::exists(corpus_folder())) return true;
  fmt::print("SKIPPED: mutation of the corpus, since {} is not there\n", corpus_folder().string());
  return false;
}

bool is_quick(const Net& net) {
  const Graph& graph = net.info().forward().graph;
  double multiply_adds = 0;
  for (const Node& node : graph.nodes) multiply_adds += node.op->multiply_adds(graph, node);
  return multiply_adds < 5e7 && graph.nodes.size() < 5000;
}

void use_net(const fs::path& path, const fs::path& /*original*/, Random& random) {
  TestNet test(select_layers(read_net(path), random() % 2 == 0 ? proto::TRAIN : proto::TEST),
               small_rank());
  const ForwardGraph& graph = test.net.info().forward();
  ProgramKey key{.mode = Mode::Backward};
  for (const auto& [name, value] : graph.inputs)
    key.kept_gradients.insert(test.net.info().tops_named(name).front());
  for (const Blob& output : graph.outputs) {
    if (!output.is_partial() && output.loss_weight == 0) key.fed_gradients.insert(output.top);
  }
  if (activation_bytes(test.net.plan(key)) > SmallDevice::kMostBytes || !is_quick(test.net)) return;

  const float odd = any_of(std::array{1.0F, 1.0F, 1.0F, -1.0F, 3e9F, NAN}, random);
  PassInputs inputs;
  for (const auto& [name, value] : graph.inputs) {
    Tensor values(value.shape());
    for (std::size_t i = 1; i < values.values.size(); i += 3) values.values[i] = odd;
    inputs.tops[test.net.info().tops_named(name).front()] = TensorRef::holding(std::move(values));
  }
  test.runner.run(key, inputs).outputs();
}

// Takes two steps in the folder of a golden case, and writes nothing there.
void use_solver(const fs::path& folder, const fs::path& path, const std::string& changes,
                const SolverOptions& options = {}) {
  const WorkingDirectory in_case(folder);
  const SolverConfig config(path,
                            "snapshot: 0 snapshot_after_train: false random_seed: 1 " + changes);
  const Context context = small_rank();
  Solver solver(config, context, options);
  const auto is_few = [](int passes) { return passes < 10; };
  if (is_few(config->iter_size()) && std::ranges::all_of(config->test_iter(), is_few) &&
      is_quick(solver.net())) {
    solver.step(2);
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(mutation)

BOOST_AUTO_TEST_CASE(of_single_layers) {
  try_mutants(golden("layers", ".prototxt"), 1500, mutated_prototxt, use_net);
}

BOOST_AUTO_TEST_CASE(of_solvers_and_their_nets) {
  try_mutants(golden("solvers", ".prototxt"), 200, mutated_prototxt,
              [](auto& mutant, auto& original, Random&) {
                const fs::path folder = original.parent_path();
                if (original.filename() == "solver.prototxt") return use_solver(folder, mutant, "");
                use_solver(folder, "solver.prototxt", fmt::format("net: '{}'", mutant.string()));
              });
}

BOOST_AUTO_TEST_CASE(of_weights) {
  try_mutants(golden("layers", ".caffemodel"), 500, mutated_bytes,
              [](auto& mutant, auto& original, Random&) {
                TestNet test(parse_net(read_text(original.parent_path() / "net.prototxt")),
                             small_rank());
                load_weights(mutant, {&test.net});
                test.forward();
              });
}

BOOST_AUTO_TEST_CASE(of_solver_states) {
  try_mutants(golden("solvers", ".solverstate"), 200, mutated_bytes,
              [](auto& mutant, auto& original, Random&) {
                use_solver(original.parent_path(), "solver.prototxt", "", {.snapshot = mutant});
              });
}

// A mutant of the state has its checksum put right, so that it reaches the code behind that check.
BOOST_AUTO_TEST_CASE(of_safetensors_snapshots) {
  const SmoothProject project;
  const fs::path folder = fs::current_path();
  const std::string settings = "type: 'Adam' ema_decay: 0.9 snapshot_format: SAFETENSORS";
  const Context context = small_rank();
  const fs::path state = folder / Solver(project.config(settings), context).snapshot();
  const fs::path weights = folder / "solver_iter_0.safetensors";
  try_mutants({state, weights}, 150, mutated_bytes, [&](auto& mutant, auto& original, Random&) {
    std::string bytes = read_text(mutant);
    if (original == state && bytes.size() >= sizeof(std::uint32_t)) {
      bytes.resize(bytes.size() - sizeof(std::uint32_t));
      const std::uint32_t checksum = extend_checksum(0, bytes);
      bytes.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
    }
    const std::string path = folder / "mutant.safetensors";
    std::ofstream(path, std::ios::binary) << bytes;
    use_solver(
        folder, "solver.prototxt", settings,
        original == state ? SolverOptions{.snapshot = path} : SolverOptions{.weights = {path}});
  });
}

BOOST_AUTO_TEST_CASE(of_tables_and_shards) {
  const DataSets sets;
  const fs::path folder = fs::current_path();
  write_file("names.csv",
             "Title\n,\"path\",kind\n0,members/0.png,\"a, \"\"b\"\"\"\n\n1,members/1.png,c\n");
  write_file("numbers.tsv", "x;file;y\r\n1,5;members/0.png;-2e3\r\n;;\r\n0;members/1.png;TRUE\r\n");
  BOOST_TEST_REQUIRE(std::system("gzip -k part-1.tar") == 0);
  Paths originals;
  for (const char* name : {"names.csv", "numbers.tsv", "images.txt", "part-0.tar", "part-1.tar.gz"})
    originals.push_back(folder / name);
  try_mutants(originals, 1000, mutated_bytes,
              [&](const fs::path& mutant, const fs::path& original, Random&) {
                fs::copy_file(mutant, original.filename(), fs::copy_options::overwrite_existing);
                const auto files = open_image_files(original.filename(), {folder},
                                                    {.unpacking = Unpacking::Latest});
                files->require_well_formed(nullptr);
                Metadata metadata;
                // Within load(), a wrong checksum would end the job with an exception that is no
                // Error.
                if (has_tar_extension(original) && is_compressed_tar(original.filename()))
                  decompress_tar(original.filename(), [](std::string_view) {});
                for (Index i = 0; i < files->size(); ++i) files->load(i, metadata);
              });
}

BOOST_AUTO_TEST_CASE(of_published_prototxts, *boost::unit_test::precondition(has_corpus)) {
  const auto use = [](const fs::path& mutant, const fs::path& original, Random& random) {
    if (read_text(original).find("base_lr") == std::string::npos) {
      return use_net(mutant, original, random);
    }
    const SolverConfig config(mutant);
    const OptimizerSettings settings(config);
    Schedule(config).rate(1000);
  };
  try_mutants(files_in(corpus_folder(), ".prototxt"), 60, mutated_prototxt, use);
}

BOOST_AUTO_TEST_CASE(of_published_weights, *boost::unit_test::precondition(has_corpus)) {
  try_mutants(files_in(corpus_folder(), ".caffemodel"), 100, mutated_bytes,
              [](auto& mutant, auto&, Random&) { read_caffemodel(mutant); });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
