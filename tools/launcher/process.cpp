#include "launcher/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>

#include "core/error.h"

namespace lockstep::launcher {
namespace {

constexpr std::chrono::milliseconds kProcessPoll{5};

std::vector<char*> c_strings(Args& arguments) {
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::set<pid_t> own_children() {
  std::set<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const std::optional<int> process = whole_number(entry.path().filename().string());
    std::string line;
    if (!process || !std::getline(std::ifstream(entry.path() / "stat"), line)) continue;
    // "ID (NAME) STATE PARENT ...", where NAME may hold anything.
    const Args fields = split_at_spaces(line.substr(line.rfind(')') + 1));
    if (fields.size() > 1 && whole_number(fields[1]) == getpid()) children.insert(*process);
  }
  return children;
}

Handle<std::FILE*, std::fclose> make_output_file() {
  Handle<std::FILE*, std::fclose> file(std::tmpfile());
  if (!file) fail("cannot make a file in /tmp: {}. Clear that folder.", std::strerror(errno));
  return file;
}

// Leaves the file's position alone, since a child may still write there.
std::string output_so_far(std::FILE* file) {
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0;
       (size = pread(fileno(file), piece.data(), piece.size(), std::ssize(text))) > 0;)
    text.append(piece.data(), size);
  return text;
}

// Returns whether the condition came true in time.
bool poll_for(std::chrono::seconds timeout, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(kProcessPoll);
  }
  return true;
}

void await_answer(const ChildCommand& command, std::chrono::seconds timeout,
                  const std::function<bool()>& has_answered) {
  if (poll_for(timeout, has_answered)) return;
  fail("this gave no answer within {} s. Run it yourself to see why:\n    {}", timeout.count(),
       command_line_of(command));
}

bool has_ended(pid_t child) { return waitpid(child, nullptr, WNOHANG) != 0; }

}  // namespace

std::string command_line_of(const ChildCommand& command) {
  std::string line = command.unset.empty() ? "" : "env ";
  for (const std::string& name : command.unset) line += fmt::format("-u {} ", name);
  for (const auto& [name, value] : command.variables)
    line += fmt::format("{}={} ", name, shell_line({value}));
  return line + shell_line(command.arguments);
}

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='))
      environment.emplace(std::string(*entry, equals - *entry), equals + 1);
  }
  return environment;
}

std::optional<std::string> find_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  const bool is_bare = name.find('/') == std::string::npos;
  for (const std::string& folder : is_bare ? split_at(path ? path : "", ':') : Args{""}) {
    std::filesystem::path file = std::filesystem::path(folder) / name;
    if (access(file.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(file)) return file;
  }
  return std::nullopt;
}

pid_t spawn(const ChildCommand& command, int orphan_signal, int output, int errors, int input) {
  Environment environment = command.variables;
  environment.merge(own_environment());
  for (const std::string& name : command.unset) environment.erase(name);
  Args variables;
  for (const auto& [name, value] : environment)
    variables.push_back(fmt::format("{}={}", name, value));
  Args arguments = command.arguments;
  const std::vector<char*> argument_list = c_strings(arguments);
  const std::vector<char*> variable_list = c_strings(variables);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail("cannot start {}: {}. See `ulimit -u`.", arguments[0], std::strerror(errno));
  if (child > 0) return child;

  setsid();
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (output >= 0) dup2(output, STDOUT_FILENO);
  if (errors >= 0) dup2(errors, STDERR_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (getppid() == parent) execvpe(argument_list[0], argument_list.data(), variable_list.data());
  std::perror(argument_list[0]);
  _exit(127);
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

CapturedOutput capture(const ChildCommand& command, std::chrono::seconds timeout) {
  const auto file = make_output_file();
  const ChildReaper reaper;
  const pid_t child = spawn(command, SIGTERM, fileno(file.get()), fileno(file.get()));
  int status = 0;
  await_answer(command, timeout, [&] { return waitpid(child, &status, WNOHANG) != 0; });
  return {shell_status(status), output_so_far(file.get())};
}

Coprocess::Coprocess(ChildCommand command)
    : command_(std::move(command)), output_(make_output_file()) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail("cannot make a pipe: {}. See `ulimit -n`.", std::strerror(errno));
  const Descriptor childs_end(ends[0]);
  input_.emplace(ends[1]);
  const int output = fileno(output_.get());
  process_ = spawn(command_, SIGTERM, output, output, childs_end.get());
}

Coprocess::~Coprocess() {
  input_.reset();
  if (!poll_for(std::chrono::seconds(5), [&] { return has_ended(process_); }))
    kill(process_, SIGKILL);
}

std::string Coprocess::line_after(std::string_view mark, std::chrono::seconds timeout) const {
  std::string rest;
  await_answer(command_, timeout, [&] {
    const bool is_over = has_ended(process_);
    const std::string output = output_so_far(output_.get());
    if (is_over) fail("this ended too early:\n    {}\n{}", command_line_of(command_), output);
    const std::size_t start = output.find(mark);
    const std::size_t end = output.find('\n', start);
    if (end == std::string::npos) return false;
    rest = output.substr(start + mark.size(), end - start - mark.size());
    return true;
  });
  return rest;
}

ChildReaper::ChildReaper() : earlier_children_(own_children()) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, there would be no status to wait for.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

ChildReaper::~ChildReaper() {
  // There is a deadline, since a process that is stuck in a driver cannot be killed.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (std::chrono::steady_clock::now() < deadline) {
    std::set<pid_t> children = own_children();
    for (const pid_t child : earlier_children_) children.erase(child);
    if (children.empty()) break;
    for (const pid_t child : children) kill(child, SIGKILL);
    std::this_thread::sleep_for(kProcessPoll);
    for (const pid_t child : children) waitpid(child, nullptr, WNOHANG);
  }
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

}  // namespace lockstep::launcher
