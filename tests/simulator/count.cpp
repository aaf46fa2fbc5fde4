#include "simulator/count.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace lockstep::simulator {
namespace {

struct Count {
  Index launches = 0;
  Index bytes = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Count, launches, bytes)

}  // namespace

void count_graph(const Graph& graph) {
  Count& total = machine().state<Count>();
  if (!is_first_rank() || std::ssize(graph.nodes) <= total.launches) return;
  total = {};
  std::map<std::string, Count> kernels;
  for (const Graph::Node& node : graph.nodes) {
    for (Count* count : {&total, &kernels[node.operation->name]}) {
      ++count->launches;
      count->bytes += node.operation->bytes;
    }
  }
  const nlohmann::ordered_json report{
      {"launches", total.launches}, {"bytes", total.bytes}, {"kernels", nlohmann::json(kernels)}};
  std::ofstream file(settings().count_file);
  file << report.dump(2) << std::endl;
  require(file.good(), "the simulator cannot write {}", settings().count_file);
}

}  // namespace lockstep::simulator
