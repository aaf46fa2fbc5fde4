#include "launcher/slurm.h"

#include "support/expect.h"

namespace lockstep::test {

using namespace launcher;

namespace {

Environment with(Environment variables, Environment changes) {
  changes.merge(variables);
  return changes;
}

// Returns "NODE:TASKS:GPUS " for each node.
std::string nodes_of(const Allocation& allocation) {
  std::string text;
  for (const SlurmNode& node : allocation.nodes)
    text += fmt::format("{}:{}:{} ", node.name, node.tasks, node.gpus);
  return text;
}

std::string nodes_of(const Environment& variables) {
  return nodes_of(slurm_allocation(variables).value());
}

const Environment kThreeNodes{{"SLURM_JOB_NODELIST", "n[1-3]"},
                              {"SLURM_JOB_CPUS_PER_NODE", "16(x2),4"},
                              {"SLURM_TASKS_PER_NODE", "4(x2),1"}};

Environment in_step(const std::string& nodes, const std::string& layout, const std::string& tasks) {
  return with(kThreeNodes, {{"SLURM_STEP_ID", "0"},
                            {"SLURM_STEP_NODELIST", nodes},
                            {"SLURM_STEP_TASKS_PER_NODE", layout},
                            {"SLURM_TASKS_PER_NODE", layout},
                            {"SLURM_STEP_NUM_TASKS", tasks},
                            {"SLURM_NTASKS", tasks},
                            {"SLURM_GPUS_ON_NODE", "4"}});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(slurm_allocations)

BOOST_AUTO_TEST_CASE(tasks_count_only_if_the_job_asked_for_some) {
  Environment job = with(kThreeNodes, {{"SLURM_GPUS_PER_NODE", "a100:4"}});
  BOOST_TEST(nodes_of(job) == "n1:0:4 n2:0:4 n3:0:4 ");
  job["SLURM_NTASKS"] = "9";
  BOOST_TEST(nodes_of(job) == "n1:4:4 n2:4:4 n3:1:4 ");
  job["SLURM_TASKS_PER_NODE"] = "4";
  expect_error([&] { slurm_allocation(job); }, {"SLURM_TASKS_PER_NODE", "3 nodes"});
  BOOST_TEST(!slurm_allocation({}).has_value());
}

BOOST_AUTO_TEST_CASE(a_step_has_its_own_nodes_and_its_one_task_is_no_request) {
  BOOST_TEST(nodes_of(in_step("n[2-3]", "2,1", "3")) == "n2:2:4 n3:1:4 ");
  BOOST_TEST(slurm_allocation(in_step("n[2-3]", "2,1", "3"))->nodes[1].cpus == 4);
  BOOST_TEST(!slurm_allocation(in_step("n[2-3]", "2,1", "3"))->is_partial_step);
  BOOST_TEST(nodes_of(in_step("n2", "1", "1")) == "n2:0:4 ");
  BOOST_TEST(slurm_allocation(in_step("n2", "1", "1"))->is_partial_step);
}

BOOST_AUTO_TEST_CASE(a_step_of_one_task_is_whole_only_with_all_cpus_and_gpus_of_its_job) {
  const auto is_partial = [](const char* cpus, const char* gpus) {
    return slurm_allocation({{"SLURM_JOB_NODELIST", "n1"},
                             {"SLURM_JOB_CPUS_PER_NODE", "8"},
                             {"SLURM_JOB_GPUS", "2,3"},
                             {"SLURM_STEP_NODELIST", "n1"},
                             {"SLURM_STEP_NUM_TASKS", "1"},
                             {"SLURM_CPUS_ON_NODE", cpus},
                             {"SLURM_GPUS_ON_NODE", gpus}})
        ->is_partial_step;
  };
  BOOST_TEST(!is_partial("8", "2"));
  BOOST_TEST(is_partial("4", "2"));
  BOOST_TEST(is_partial("8", "1"));
}

BOOST_AUTO_TEST_CASE(a_step_that_preserves_the_environment_has_the_jobs_tasks_on_its_own_nodes) {
  const Environment preserved{{"SLURM_TASKS_PER_NODE", "4(x2),1"}, {"SLURM_NTASKS", "9"}};
  BOOST_TEST(nodes_of(with(in_step("n[2-3]", "1(x2)", "2"), preserved)) == "n2:4:4 n3:1:4 ");
  Environment step = with(in_step("n1", "1", "1"), preserved);
  step.erase("SLURM_STEP_TASKS_PER_NODE");
  BOOST_TEST(nodes_of(step) == "n1:4:4 ");
}

BOOST_AUTO_TEST_CASE(the_other_nodes_share_the_rest_of_a_total_of_gpus_until_they_are_asked) {
  const Environment job = with(kThreeNodes, {{"SLURM_GPUS", "8"}, {"SLURM_GPUS_ON_NODE", "3"}});
  BOOST_TEST(nodes_of(job) == "n1:0:3 n2:0:4 n3:0:1 ");
  BOOST_TEST(nodes_of(with(job, {{"SLURMD_NODENAME", "n2"}})) == "n1:0:4 n2:0:3 n3:0:1 ");
  Allocation allocation = slurm_allocation(job).value();
  BOOST_TEST(allocation.gpus_are_estimated);
  set_gpu_counts(allocation, "srun: a warning\ngpus n3 3\ngpus n1 1\ngpus n2 2\n",
                 with(job, {{"SLURMD_NODENAME", "n1"}}));
  BOOST_TEST(nodes_of(allocation) == "n1:0:1 n2:0:2 n3:0:3 ");
  BOOST_TEST(allocation.withheld_gpus == 2);
}

BOOST_AUTO_TEST_CASE(gpus_for_each_task_follow_the_tasks) {
  BOOST_TEST(nodes_of(with(kThreeNodes, {{"SLURM_GPUS_PER_TASK", "1"}, {"SLURM_NTASKS", "9"}})) ==
             "n1:4:4 n2:4:4 n3:1:1 ");
}

BOOST_AUTO_TEST_CASE(a_heterogeneous_job_is_refused) {
  for (const Environment& variables : {Environment{{"SLURM_HET_SIZE", "3"}},
                                       Environment{{"SLURM_JOB_NODELIST_HET_GROUP_2", "n"}}}) {
    expect_error([&] { refuse_heterogeneous_job(variables); },
                 {"heterogeneous", "--het-group=0-2"});
  }
  BOOST_CHECK_NO_THROW(refuse_heterogeneous_job({{"SLURM_JOB_NODELIST_HET_GROUP_0", "n"}}));
}

BOOST_AUTO_TEST_CASE(an_apportioned_total_is_whole_and_fits_the_weights) {
  const std::vector weights{5, 1, 3, 1};
  for (int total = 0; total <= 10; ++total) {
    const std::vector<int> parts = apportion(total, weights);
    BOOST_TEST(parts[0] + parts[1] + parts[2] + parts[3] == total);
    BOOST_TEST(std::ranges::equal(parts, weights, std::less_equal()));
    BOOST_TEST(std::ranges::count(parts, 0) == std::max(4 - total, 0));
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
