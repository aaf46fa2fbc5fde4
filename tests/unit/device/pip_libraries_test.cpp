#include "device/pip_libraries.h"

#include <fmt/format.h>

#include <fstream>

#include "support/files.h"
#include "support/scoped_variable.h"

namespace lockstep::test {
namespace {

void make_empty_file(const fs::path& path) {
  fs::create_directories(fs::absolute(path).parent_path());
  const std::ofstream file(path);
}

// A stand-in for a Python with this sys.path.
void make_python(const fs::path& program, const std::string& sys_path) {
  make_empty_file(program);
  std::ofstream(program) << "#!/bin/sh\nprintf '" << sys_path << "'\n";
  fs::permissions(program, fs::perms::owner_all);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(pip_libraries)

BOOST_AUTO_TEST_CASE(each_version_of_cuda_gets_the_cudnn_that_came_with_its_cublas) {
  const Scratch scratch;
  for (const char* file : {"old/cublas/lib/libcublasLt.so.12", "old/cudnn/lib/libcudnn.so.9",
                           "new/cu13/lib/libcublasLt.so.13", "new/cu13/lib/libcudart.so.13",
                           "new/cudnn/lib/libcudnn.so.9", "lone/nccl/lib/libnccl.so.2"}) {
    make_empty_file(file);
  }
  const std::vector<fs::path> folders{"missing", "old", "new", "lone"};
  BOOST_TEST(find_pip_library("libcudnn.so.9", 12, folders) == "old/cudnn/lib/libcudnn.so.9");
  BOOST_TEST(find_pip_library("libcudnn.so.9", 13, folders) == "new/cudnn/lib/libcudnn.so.9");
  BOOST_TEST(find_pip_library("libcudart.so.13", 13, folders) == "new/cu13/lib/libcudart.so.13");
  BOOST_TEST(find_pip_library("libnccl.so.2", 13, folders) == "lone/nccl/lib/libnccl.so.2");
  BOOST_TEST(find_pip_library("libcudart.so.12", 12, folders) == "libcudart.so.12");
  BOOST_TEST(find_pip_library("libcudnn.so.9", 13, {"old"}) == "libcudnn.so.9");
}

BOOST_AUTO_TEST_CASE(the_chosen_python_comes_before_python3_and_the_working_folder_never) {
  const Scratch scratch;
  const std::string here = scratch.path();
  for (const char* folder : {"nvidia", "chosen/nvidia", "usual/nvidia"})
    fs::create_directories(folder);
  make_python("bin/python3", fmt::format(R"(\n{0}\n{0}/usual\n{0}/bin\n)", here));
  make_python("my $python", here + R"(/chosen\n)");
  make_python("bare", here + R"(/bin\n)");
  const ScopedVariable path("PATH", here + "/bin");
  const auto folders_with = [&](const std::string& python) {
    const ScopedVariable chosen("LOCKSTEP_PYTHON", here + python);
    return nvidia_package_folders();
  };
  BOOST_TEST(folders_with("/my $python") == std::vector<fs::path>{here + "/chosen/nvidia"});
  for (const char* python : {"/bare", "/missing"})
    BOOST_TEST(folders_with(python) == std::vector<fs::path>{here + "/usual/nvidia"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
