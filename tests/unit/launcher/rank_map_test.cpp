#include "launcher/rank_map.h"

#include "launcher/mpi_launcher.h"
#include "support/expect.h"

namespace lockstep::test {

using namespace launcher;

namespace {

// We are "here", and `output` is that of kInventoryScript. Another launcher has claimed GPU-taken.
LaunchEnvironment host_with(const std::string& output) {
  return {.own_names = {"localhost", "here"},
          .inventory =
              [inventory = parse_inventory(output)](const ClusterHost& host) {
                const bool is_here = host.name == "localhost" || host.name == "here";
                return is_here ? std::optional(inventory) : std::nullopt;
              },
          .claim =
              [](const ClusterHost&, Args uuids, int count) {
                std::erase(uuids, "GPU-taken");
                uuids.resize(std::min<std::size_t>(uuids.size(), count));
                return uuids;
              }};
}

// Of its eight GPUs, 0 holds memory, 1 is busy and 4 has a process.
LaunchEnvironment server(const std::string& variable = "") {
  std::string output = "visible" + variable + "\n";
  for (int gpu = 0; gpu < 8; ++gpu)
    output +=
        fmt::format("{0}, GPU-{0}abc, {1}, {2}\n", gpu, gpu == 0 ? 9000 : 3, gpu == 1 ? 97 : 0);
  return host_with(output + "GPU-4abc, 4321\n");
}

LaunchEnvironment in_slurm(const Allocation& allocation, const std::string& variable = "") {
  LaunchEnvironment environment = server(variable);
  environment.allocation = allocation;
  return environment;
}

std::string slots_of(const SlotRequest& request, const LaunchEnvironment& environment = server()) {
  std::string text;
  for (const RankSlot& slot : map_ranks(request, environment).slots)
    text += fmt::format("{}{} ", slot.host == "localhost" ? "" : slot.host + ":", slot.gpu);
  return text;
}

std::string command_for(MpiLauncher::Kind kind, const SlotRequest& request,
                        const LaunchEnvironment& environment) {
  const Environment variables{{"NCCL_DEBUG", "WARN"},
                              {"LD_LIBRARY_PATH", "/lib"},
                              {"MINE", "1"},
                              {"SECRET", "1"},
                              {"CUDA_VISIBLE_DEVICES", "2,3"}};
  return command_line_of(start_command(
      {kind, "start"}, map_ranks(request, environment), environment,
      {.cores_per_rank = 6, .extra_variables = {"MINE"}}, variables, {"trainer", "--set", "a: 1"}));
}

const std::vector<ClusterHost> kOtherHosts{{"a", 2}, {"b", 3}};
const Allocation kTwoGpusEach{{{.name = "a", .gpus = 2}, {.name = "b", .gpus = 2}}};

}  // namespace

BOOST_AUTO_TEST_SUITE(rank_map)

BOOST_AUTO_TEST_CASE(every_visible_gpu_gets_a_rank) {
  BOOST_TEST(slots_of({}) == "0 1 2 3 4 5 6 7 ");
  BOOST_TEST(slots_of({.ranks = 2}, server("=6,4,5")) == "6 4 ");
  BOOST_TEST(slots_of({}, server("=0,2,-1,1")) == "0 2 ");
  expect_error([] { slots_of({.ranks = 3}, server("=6,4")); },
               {"--np is 3", "physical GPU 4 (visible 1)"});
}

BOOST_AUTO_TEST_CASE(selections_take_physical_numbers_whatever_the_visible_list_is_made_of) {
  BOOST_TEST(slots_of({.include = "localhost:2"}, server("=0,2")) == "2 ");
  BOOST_TEST(slots_of({.exclude = "here:0"}, server("=0,2")) == "2 ");
  BOOST_TEST(slots_of({}, server("=GPU-5abc,GPU-2a")) == "GPU-5abc GPU-2a ");
  BOOST_TEST(slots_of({.include = "localhost:2"}, server("=GPU-5abc,GPU-2a")) == "GPU-2a ");
  BOOST_TEST(slots_of({}, server("=MIG-1f,MIG-2e")) == "MIG-1f MIG-2e ");
}

BOOST_AUTO_TEST_CASE(the_visible_set_is_never_widened) {
  for (const SlotRequest& request :
       {SlotRequest{.include = "localhost:0"}, {.exclude = "localhost:0"}}) {
    expect_error([&] { slots_of(request, server("=4,5,6,7")); },
                 {"physical GPU 0 is not visible", "physical GPU 4 (visible 0)", "=\"4,5,6,7\""});
    expect_error([&] { slots_of(request, server("=GPU-5abc")); }, {"physical GPU 5 (visible 0)"});
    expect_error([&] { slots_of(request, server("=")); },
                 {"no GPU under CUDA_VISIBLE_DEVICES=\"\""});
    expect_error([&] { slots_of(request, in_slurm({{{"here"}}}, "=4,5")); }, {"is not visible"});
    expect_error([&] { slots_of(request, in_slurm({{{"here"}}})); }, {"Slurm picks"});
  }
  expect_error(
      [] {
        slots_of({.hostfile = {{"here", 8}}}, server("=4,5"));
      },
      {"slots=8", "(visible 1)"});
}

BOOST_AUTO_TEST_CASE(without_a_gpu_the_ranks_need_a_number) {
  BOOST_TEST(slots_of({.ranks = 2}, server("=")) == "any any ");
  BOOST_TEST(slots_of({.ranks = 9, .on_cpu = true}).size() == 9 * 4);
  expect_error([] { slots_of({}, server("=")); }, {"shows no GPU", "--np"});
  expect_mentions(describe_visible(parse_inventory("visible\nNVIDIA-SMI has failed\n")),
                  {"has failed"});
}

BOOST_AUTO_TEST_CASE(free_gpus_are_idle_included_and_visible) {
  BOOST_TEST(slots_of({.idle_gpus = 3}) == "2 3 5 ");
  BOOST_TEST(slots_of({.include = "localhost:2,4,6,7", .idle_gpus = 1}, server("=4,6,2,7")) ==
             "6 ");
  expect_error([] { slots_of({.idle_gpus = 2}, server("=0,1,4,5")); },
               {"finds 1", "9000 MiB", "97% busy", "physical GPU 4 (visible 2) runs process 4321"});
  expect_error([] { slots_of({.hostfile = kOtherHosts, .idle_gpus = 1}); }, {"contacts no host"});
}

BOOST_AUTO_TEST_CASE(a_gpu_that_cannot_be_read_or_is_claimed_is_not_free) {
  const std::string gpus =
      "0, GPU-a, [Insufficient Permissions], [N/A]\n1, GPU-b, 0, [N/A]\n"
      "2, GPU-c, [Unknown Error], 0\n3, GPU-taken, 0, 0\n4, GPU-e, 0, 0\n";
  BOOST_TEST(slots_of({.idle_gpus = 1}, host_with(gpus)) == "4 ");
  BOOST_TEST(slots_of({.include = "localhost:0,3"}, host_with(gpus)) == "0 3 ");
  expect_error([&] { slots_of({.idle_gpus = 2}, host_with(gpus)); },
               {"finds 1", "(visible 0) cannot be read", "Insufficient Permissions",
                "(visible 3) is claimed by another launcher"});
  expect_error([&] { slots_of({.idle_gpus = 1}, host_with(gpus + "processes\n[N/A], 4321\n")); },
               {"finds 0", "(visible 4) cannot be read"});
}

BOOST_AUTO_TEST_CASE(free_reports_what_nvidia_smi_complains_of) {
  const std::string gpus = "Unable to determine the device handle for GPU0\n1, GPU-b, 0, 0\n";
  const auto listing = [&](const std::string& processes) {
    return host_with(gpus + "processes\n" + processes + "end\nA warning of ssh\n");
  };
  BOOST_TEST(slots_of({.idle_gpus = 1}, listing("No running processes found\n")) == "1 ");
  expect_error([&] { slots_of({.idle_gpus = 2}, listing("")); }, {"finds 1", "handle for GPU0"});
  expect_error([&] { slots_of({.idle_gpus = 1}, listing("Insufficient Permissions\n")); },
               {"finds 0", "cannot be read", "Insufficient Permissions", "handle for GPU0"});
}

BOOST_AUTO_TEST_CASE(hosts_fill_in_order_after_this_one) {
  BOOST_TEST(slots_of({.hostfile = kOtherHosts, .ranks = 3}) == "a:any a:any b:any ");
  BOOST_TEST(slots_of({.hostfile = kOtherHosts, .include = "b:2,0@a"}) == "a:any a:any b:0 b:2 ");
  BOOST_TEST(slots_of({.hostfile = kOtherHosts, .exclude = "a@b:1"}) == "b:0 b:2 ");
  BOOST_TEST(slots_of({.hostfile = {{"a", 1}, {"here", 1}}}, server("=5,6")) == "here:5 a:any ");
  expect_error([] { slots_of({.hostfile = kOtherHosts, .include = "c"}); },
               {"--include", "no host c"});
  expect_error([] { slots_of({.hostfile = kOtherHosts, .include = "a:2"}); }, {"a has slots=2"});
  expect_error([] { slots_of({.hostfile = kOtherHosts, .exclude = "a@b"}); }, {"leaves no host"});
  expect_error([] { slots_of({.include = "a", .exclude = "b"}); }, {"not both"});
  expect_error([] { slots_of({.hostfile = {{"here", 1}, {"localhost", 1}}}); }, {"both this host"});
}

BOOST_AUTO_TEST_CASE(an_allocation_gets_its_tasks_or_else_a_rank_for_each_gpu) {
  const Allocation& no_tasks = kTwoGpusEach;
  BOOST_TEST(slots_of({}, in_slurm(no_tasks)) == "a:any a:any b:any b:any ");
  BOOST_TEST(slots_of({.ranks = 2}, in_slurm(no_tasks)) == "a:any b:any ");
  BOOST_TEST(slots_of({.exclude = "a"}, in_slurm(no_tasks)) == "b:any b:any ");
  expect_error([&] { slots_of({.ranks = 6}, in_slurm(no_tasks)); }, {"3 ranks", "2 GPUs"});
  const RankMap few = map_ranks({}, in_slurm({{{.name = "a", .tasks = 1, .gpus = 4}}}));
  BOOST_TEST(few.slots.size() == 1);
  expect_mentions(few.warnings.at(0), {"--ntasks-per-node=4"});
}

BOOST_AUTO_TEST_CASE(ranks_follow_unequal_gpus_and_srun_is_told_the_node_of_each) {
  const auto uneven = [](int tasks) {
    return in_slurm({.nodes = {{"a", tasks, 8, 1}, {"b", tasks, 8, 3}},
                     .job_nodes = {"a", "b"},
                     .gpu_total = 4});
  };
  BOOST_TEST(slots_of({}, uneven(0)) == "a:any b:any b:any b:any ");
  BOOST_TEST(slots_of({}, uneven(2)) == "a:any b:any b:any b:any ");
  BOOST_TEST(slots_of({.ranks = 3}, uneven(0)) == "a:any b:any b:any ");
  BOOST_TEST(slots_of({.on_cpu = true}, uneven(2)) == "a:any a:any b:any b:any ");
  expect_error([&] { slots_of({}, uneven(3)); }, {"a would have 3 ranks", "1 GPU"});
  expect_mentions(command_for(MpiLauncher::Kind::Srun, {}, uneven(0)),
                  {"--ntasks=4 --distribution=arbitrary --nodelist=a,b,b,b --export"});
  expect_mentions(command_for(MpiLauncher::Kind::Srun, {.exclude = "a"}, uneven(0)),
                  {"--nodelist=b --exclude=a --gpus=3 "});
  expect_mentions(command_for(MpiLauncher::Kind::Hydra, {.exclude = "a"}, uneven(0)),
                  {"--exclude=a", "SLURM_GPUS=3 "});
}

BOOST_AUTO_TEST_CASE(each_mpi_launcher_gets_the_hosts_the_binding_and_the_variables) {
  const SlotRequest request{.hostfile = {{"here", 2}, {"b", 3}}, .include = "here:3@b:0,1"};
  const std::string settings =
      "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=3 LOCKSTEP_GPUS=3,0,1 "
      "LOCKSTEP_STOP_STATUS=75 ";
  const std::string command = " /bin/sh -c \"exec trainer --set 'a: 1'\"";
  BOOST_TEST(command_for(MpiLauncher::Kind::OpenMpi, request, server("=2,3")) ==
             settings +
                 "start -np 3 --host localhost:1,b:2 --map-by slot:PE=6 --bind-to core "
                 "-x CUDA_DEVICE_ORDER -x LD_LIBRARY_PATH -x LOCKSTEP_GPUS -x LOCKSTEP_STOP_STATUS "
                 "-x MINE -x NCCL_DEBUG" +
                 command);
  BOOST_TEST(command_for(MpiLauncher::Kind::Hydra, request, server("=2,3")) ==
             settings +
                 "start -np 3 -hosts here:1,b:2 -bind-to core:6 -genvlist CUDA_DEVICE_ORDER,"
                 "LD_LIBRARY_PATH,LOCKSTEP_GPUS,LOCKSTEP_STOP_STATUS,MINE,NCCL_DEBUG" +
                 command);
  BOOST_TEST(command_for(MpiLauncher::Kind::Srun, {}, in_slurm(kTwoGpusEach)) ==
             "LOCKSTEP_GPUS=any LOCKSTEP_STOP_STATUS=75 start --ntasks=4 --nodes=2 "
             "--ntasks-per-node=2 --nodelist=a,b --export=ALL --kill-on-bad-exit=0 --wait=5 "
             "--cpus-per-task=6 --cpu-bind=cores" +
                 command);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
