#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "distributed/fault_channel.h"
#include "launcher/launch.h"
#include "launcher/process.h"
#include "launcher/this_host.h"
#include "programs/command.h"
#include "support/expect.h"
#include "support/training.h"

namespace lockstep::test {

using namespace launcher;

namespace {

// It answers signals as the trainer does. A stop reaches the other rank through a file.
constexpr const char* kStandInRank = R"(#!/bin/bash
trap 'touch stop' TERM USR2
trap 'echo snapshot >>events' USR1
echo $$ >>ranks
until [[ -f stop || -f finish ]]; do sleep 0.02; done
[[ -f finish ]] && exit
trap '' TERM USR2
echo stopped >>events
until (($(grep -c stopped events) == 2)); do sleep 0.02; done
exit $LOCKSTEP_STOP_STATUS
)";

void write_script(const fs::path& path, const std::string& text) {
  std::ofstream(path) << text;
  fs::permissions(path, fs::perms::owner_all);
}

int count_in(const fs::path& file, const std::string& text) {
  return fs::exists(file) ? occurrences(read_text(file), text) : 0;
}

void wait_until(const std::function<bool()>& condition) {
  for (int i = 0; i < 2000 && !condition(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  if (!condition()) BOOST_FAIL("the wait was in vain. The log:\n" + read_text("log"));
}

// The fields of /proc/ID/stat, starting with the third, which is the state.
Args status_fields(const std::string& process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line);
  return split_at_spaces(line.substr(line.rfind(')') + 1));
}

// Runs `line` in a shell, where `launcher` is ours and sees no GPU.
class Background {
 public:
  explicit Background(const std::string& line) {
    write_script("rank", kStandInRank);
    const std::string setup =
        R"(PATH=$PWD:$LOCKSTEP_BIN:$PATH; export CUDA_VISIBLE_DEVICES=; )"
        "unset SLURM_JOB_NODELIST; export OMPI_MCA_odls_base_sigkill_timeout=0; exec >log 2>&1; ";
    process_ = spawn({{"bash", "-c", setup + line}}, SIGKILL);
  }
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() {
    if (process_ == 0) return;
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  void send(int signal) const { kill(process_, signal); }

  pid_t child_above(pid_t descendant) const {
    const pid_t parent = std::stoi(status_fields(std::to_string(descendant)).at(1));
    return parent == process_ ? descendant : child_above(parent);
  }

  int status() {
    int status = 0;
    const auto has_ended = [&] {
      if (process_ != 0 && waitpid(process_, &status, WNOHANG) > 0) process_ = 0;
      return process_ == 0;
    };
    wait_until(has_ended);
    return shell_status(status);
  }

 private:
  pid_t process_;
};

std::vector<pid_t> started_ranks() {
  wait_until([] { return count_in("ranks", "\n") >= 2; });
  std::vector<pid_t> ranks;
  for (const std::string& word : split_at_spaces(read_text("ranks")))
    ranks.push_back(std::stoi(word));
  return ranks;
}

bool is_gone(pid_t process) {
  const Args fields = status_fields(std::to_string(process));
  return fields.empty() || fields[0] == "Z";
}

// Writes an nvidia-smi with idle GPUs. Claims hold for the whole machine, so the UUIDs are our own.
void write_idle_gpus(int count, const std::string& list_processes = "true") {
  write_script("nvidia-smi", fmt::format(R"(#!/bin/sh
case $1 in
--query-gpu=*) seq 0 {} | sed 's/.*/&, GPU-{}-&, 0, 0/' ;;
*) {} ;;
esac)",
                                         count - 1, getpid(), list_processes));
}

// Launches a job on two hosts with a mock mpirun, which runs `script` here. Returns the status.
int run_on_mock_hosts(const std::string& script) {
  write_script("mock", "#!/bin/sh\n[ $1 = --version ] && exec echo Open MPI\n" + script + "\n");
  std::ofstream("hosts") << "localhost\n127.0.0.2\n";
  return Background("launcher --hostfile hosts --starter ./mock -- true").status();
}

constexpr const char* kTwoRanks = "launcher --np 2 --max_restarts 2 -- ./rank --resume";

}  // namespace

BOOST_AUTO_TEST_SUITE(launcher)

BOOST_AUTO_TEST_CASE(a_dry_run_prints_the_command_and_the_table_and_starts_nothing) {
  const Scratch scratch;
  write_script("ssh", "#!/bin/sh\ntouch started\n");
  std::ofstream("hosts") << "\xEF\xBB\xBFone.invalid slots=2\r\ntwo.invalid slots=4\r\n";
  BOOST_TEST(Background("NCCL_DEBUG=WARN launcher --dry_run --hostfile hosts "
                        "--include one.invalid@two.invalid:3 -- touch started")
                 .status() == 0);
  expect_mentions(read_text("log"), {"-np 3", "one.invalid:2,two.invalid:1", "NCCL_DEBUG",
                                     "Rank 2: two.invalid, physical GPU 3"});
  BOOST_TEST(!fs::exists("started"));
}

BOOST_AUTO_TEST_CASE(ranks_see_only_the_idle_gpus_that_were_picked) {
  const Scratch scratch;
  write_idle_gpus(5, fmt::format("echo 'GPU-{0}-1, 76'; echo 'GPU-{0}-2, 77'", getpid()));
  BOOST_TEST(Background("CUDA_VISIBLE_DEVICES=1,2,3,4 launcher --free 2 -- "
                        "sh -c 'echo got $CUDA_VISIBLE_DEVICES $LOCKSTEP_GPUS'")
                 .status() == 0);
  BOOST_TEST(count_in("log", "got 3,4 3,4\n") == 2, read_text("log"));
}

BOOST_AUTO_TEST_CASE(no_gpu_is_free_if_nvidia_smi_fails_to_list_the_processes) {
  const Scratch scratch;
  write_idle_gpus(1, "echo Unknown Error; exit 15");
  BOOST_TEST(Background("CUDA_VISIBLE_DEVICES=0 launcher --free 1 -- true").status() == 1);
  expect_mentions(read_text("log"), {"finds 0", "does not list its processes"});
}

BOOST_AUTO_TEST_CASE(launchers_never_pick_the_same_gpu_and_a_killed_one_frees_its_own) {
  const Scratch scratch;
  write_idle_gpus(3);
  // The mock mpirun notes its GPU, and outlives its launcher.
  write_script("mock", R"(#!/bin/sh
[ $1 = --version ] && exec echo Open MPI
trap '' TERM
echo $CUDA_VISIBLE_DEVICES >>picked
while [ -f picked ]; do sleep 0.05; done)");
  const std::string start = "CUDA_VISIBLE_DEVICES=0,1,2 exec launcher --starter ./mock ";
  const auto planned = [&](const std::string& count) {
    Background(start + "--dry_run --free " + count + " -- true >plan 2>&1").status();
    return read_text("plan");
  };
  Background named(start + "--include localhost:0 -- true");
  wait_until([] { return count_in("picked", "\n") == 1; });
  const Background first(start + "--free 1 -- true");
  const Background second(start + "--free 1 -- true");
  wait_until([] { return count_in("picked", "\n") == 3; });
  BOOST_TEST((count_in("picked", "1") == 1 && count_in("picked", "2") == 1), read_text("picked"));
  BOOST_TEST(occurrences(planned("1"), "is claimed by another launcher") == 3);
  named.send(SIGKILL);
  named.status();
  expect_mentions(planned("1"), {"Rank 0: localhost, physical GPU 0"});
}

BOOST_AUTO_TEST_CASE(arguments_arrive_unchanged) {
  const Scratch scratch;
  write_script("show me", "#!/bin/sh\nprintf '[%s]' \"$@\" >seen\n");
  BOOST_TEST(Background(R"(launcher --np 1 -- './show me' 'a  b' '"q"' '' : --mca x y --map-by -- )"
                        R"('$(touch bad)' '*' '\' $'1\n2' "it's")")
                 .status() == 0);
  BOOST_TEST(read_text("seen") ==
             "[a  b][\"q\"][][:][--mca][x][y][--map-by][--][$(touch bad)][*][\\][1\n2][it's]");
}

BOOST_AUTO_TEST_CASE(a_switch_of_the_command_is_known_in_any_spelling) {
  for (const char* word : {"--cpu", "-cpu", "--cpu=true", "-cpu=1", "--cpu=Yes"})
    BOOST_TEST(has_switch({"trainer", "", word}, "cpu"), word);
  for (const char* word : {"cpu", "--cpus", "--cpu=false", "--cpu=0"})
    BOOST_TEST(!has_switch({"trainer", word}, "cpu"), word);
}

BOOST_AUTO_TEST_CASE(a_mistake_gives_one_message_and_status_1) {
  const Scratch scratch;
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"--np 2 trainer --solver s", "then --, then the command"},
           {"--np 2 --", "no command"},
           {"--np 0 -- true", "at least 1"},
           {"--include '' -- true", "--include is empty"},
           {"--hostfiel h -- true", "\"--hostfile\"?"},
           {"--hostfile gone -- true", "gone: No such file"},
           {"--np 1 -- ./gone", "no program \"./gone\""},
           {"--np 1 --starter srun -- true", "Slurm job"},
           {"--np 1 --env A=1 -- true", "no variable"},
           {"-- true", "--np"}}) {
    BOOST_TEST(Background("launcher " + flags).status() == 1, flags);
    BOOST_TEST(count_in("log", "error: ") == 1);
    expect_mentions(read_text("log"), {message});
  }
}

BOOST_DATA_TEST_CASE(a_kill_snapshots_stops_and_is_never_restarted,
                     (std::vector<std::string>{"launcher", "rank", "Ctrl-C"}), target) {
  const Scratch scratch;
  Background job(std::string("exec ") + kTwoRanks);
  const std::vector<pid_t> ranks = started_ranks();
  if (target == "rank") {
    kill(ranks[1], SIGTERM);
  } else {
    job.send(target == "launcher" ? SIGTERM : SIGINT);
  }
  BOOST_TEST(job.status() == 75);
  BOOST_TEST(count_in("events", "stopped") == 2);
  BOOST_TEST(count_in("ranks", "\n") == 2);
  BOOST_TEST(count_in("log", "stopped early") == 1);
}

BOOST_AUTO_TEST_CASE(under_nohup_a_closed_terminal_does_nothing_and_usr1_snapshots) {
  const Scratch scratch;
  Background job(std::string("echo $$ >group; exec nohup ") + kTwoRanks);
  started_ranks();
  kill(-std::stoi(read_text("group")), SIGHUP);
  job.send(SIGUSR1);
  wait_until([] { return count_in("events", "snapshot") == 2; });
  std::ofstream("finish").close();
  BOOST_TEST(job.status() == 0);
  BOOST_TEST(read_text("events") == "snapshot\nsnapshot\n");
  BOOST_TEST(count_in("ranks", "\n") == 2);
}

BOOST_AUTO_TEST_CASE(a_failed_job_is_rerun_until_it_succeeds_or_the_restarts_are_spent) {
  const Scratch scratch;
  BOOST_TEST(
      Background("launcher --np 1 --max_restarts 1 -- sh -c 'echo >>tries; exit 3'").status() == 3);
  BOOST_TEST(count_in("tries", "\n") == 2);
  expect_mentions(read_text("log"), {"lacks --resume", "Restart 1 of 1", "failed with status 3"});
  BOOST_TEST(Background("launcher --np 1 --max_restarts 5 -- "
                        "sh -c 'echo >>tries; test -f ok || ! touch ok'")
                 .status() == 0);
  BOOST_TEST(count_in("tries", "\n") == 4);
}

BOOST_DATA_TEST_CASE(no_process_is_left,
                     (std::vector<std::string>{"launcher killed", "mpirun killed",
                                               "second Ctrl-C"}),
                     how) {
  const Scratch scratch;
  Background job(R"(exec launcher --np 2 -- bash -c 'trap "" TERM USR2; )"
                 R"(echo $$ >>ranks; exec sleep 60')");
  const std::vector<pid_t> ranks = started_ranks();
  if (how == "launcher killed") job.send(SIGKILL);
  if (how == "mpirun killed") kill(job.child_above(ranks[0]), SIGKILL);
  if (how == "second Ctrl-C") {
    job.send(SIGINT);
    wait_until([] { return count_in("log", "Asking the ranks") == 1; });
    job.send(SIGINT);
  }
  BOOST_TEST(job.status() != 0);
  wait_until([&] { return std::ranges::all_of(ranks, is_gone); });
}

BOOST_AUTO_TEST_CASE(a_fault_ends_a_job_whose_mpirun_waits_for_a_lost_host) {
  const Scratch scratch;
  BOOST_TEST(run_on_mock_hosts("trainer --solver gone.prototxt; exec sleep 60") == 1);
  expect_mentions(read_text("log"), {"error: ", "gone.prototxt", "ended without them"});
}

BOOST_AUTO_TEST_CASE(output_that_looks_like_a_fault_ends_no_job_and_arrives_unchanged) {
  const Scratch scratch;
  const std::string output = "\nerror: my own\n" + fault_record("another_token", "an old fault");
  std::ofstream("output") << output;
  // The launcher would have ended the job after 4 s.
  BOOST_TEST(run_on_mock_hosts("cat output >&2; env | grep LOCKSTEP >&2; sleep 5") == 0);
  BOOST_TEST(count_in("log", output) == 1, read_text("log"));
}

BOOST_AUTO_TEST_CASE(the_error_file_gets_exactly_the_fault_that_ended_the_job) {
  const Scratch scratch;
  const auto fault_of = [](const std::string& arguments) {
    Background("launcher --error_file fault " + arguments).status();
    return read_text("fault");
  };
  for (const char* arguments :
       {"--np 2 -- sh -c 'echo error: mine >&2; exec trainer --solver gone.prototxt'",
        "--np 1 -- ./gone"}) {
    const std::string fault = fault_of(arguments);
    expect_mentions(fault, {"gone"});
    BOOST_TEST(count_in("log", "error: " + fault + "\n") == 1, read_text("log"));
    BOOST_TEST(count_in("log", fault) == 1);
  }
  BOOST_TEST(fault_of("--np 1 -- sh -c 'echo error: mine >&2; exit 3'").empty());
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(cpu_threads)

BOOST_AUTO_TEST_CASE(threads_follow_the_binding_and_one_core_gets_a_warning) {
  const int cores = static_cast<int>(own_cores().count());
  if (cores < 2 || cores != online_cores()) {
    return fmt::print("SKIPPED: the threads of bound ranks, since that needs all of two cores\n");
  }
  const SmoothProject project;
  const auto expect_threads = [](const std::string& start, int ranks, int threads, int warnings) {
    BOOST_TEST(Background("unset OMP_NUM_THREADS; " + start +
                          " trainer --solver solver.prototxt --set 'max_iter: 1'")
                   .status() == 0);
    BOOST_TEST(count_in("log", fmt::format("CPU, {} thread", threads)) == ranks, read_text("log"));
    BOOST_TEST(count_in("log", "give mpirun --bind-to none") == warnings, start);
  };
  const std::string pinned = " --map-by slot --bind-to hwthread";  // The default, without SMT.
  expect_threads("\"$MPIRUN\" -np 2" + pinned, 2, 1, cores >= 4 ? 1 : 0);
  expect_threads("\"$MPIRUN\" -np 2 --bind-to none", 2, cores / 2, 0);
  expect_threads("\"$MPIRUN\" -np 1" + pinned, 1, 1, 1);
  expect_threads("launcher --np 1 --", 1, cores, 0);
  expect_threads("", 1, cores, 0);
  expect_threads("OMP_NUM_THREADS=", 1, cores, 0);
}

BOOST_AUTO_TEST_CASE(the_threads_of_a_waiting_rank_sleep) {
  const Scratch scratch;
  const Background job(R"(mkfifo pipe; exec launcher --np 1 -- )"
                       R"(sh -c 'echo $$ >process; exec trainer --solver pipe')");
  int writer = -1;  // It opens once the trainer, with MPI started, waits for its solver.
  const auto is_waiting = [&] {
    if (writer < 0) writer = open("pipe", O_WRONLY | O_NONBLOCK);
    return writer >= 0;
  };
  wait_until(is_waiting);
  const auto busy_ticks = [] {
    const Args fields = status_fields(split_at_spaces(read_text("process")).at(0));
    return std::stol(fields.at(11)) + std::stol(fields.at(12));
  };
  const long before = busy_ticks();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  BOOST_TEST(busy_ticks() - before <= sysconf(_SC_CLK_TCK) / 20);
  close(writer);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
