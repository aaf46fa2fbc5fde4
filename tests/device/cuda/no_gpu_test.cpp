// What the module says when it has no GPU. CMake hides any that there are, and picks the driver.
#include <boost/test/unit_test.hpp>
#include <filesystem>

#include "device/gpu_backend.h"
#include "lockstep/error.h"

namespace lockstep {
namespace {

void expect_refusal(const std::string& words) {
  const auto says_so = [&](const Error& error) {
    const std::string message = error.what();
    BOOST_TEST_INFO(message);
    return message.find(words) != std::string::npos && message.ends_with('.');
  };
  const GpuBackend& backend = load_gpu_backend();
  BOOST_CHECK_EXCEPTION(backend.inventory(), Error, says_so);
  BOOST_CHECK_EXCEPTION(backend.open(0), Error, says_so);
  BOOST_CHECK_EXCEPTION(backend.properties(0), Error, says_so);
  BOOST_TEST(says_so(Error(backend.health(0).problem)));
}

}  // namespace

BOOST_AUTO_TEST_CASE(own_driver) {
  const std::vector<Library> libraries = load_gpu_backend().libraries();
  BOOST_TEST_REQUIRE(libraries.size() == 5U);
  for (const Library& library : std::span(libraries).subspan(1)) {
    BOOST_TEST_INFO_SCOPE(library.name << ' ' << library.version << ", " << library.path);
    BOOST_TEST(std::stoi(library.version) >= 2);
    BOOST_TEST(std::filesystem::exists(library.path));
    BOOST_TEST(library.path.find("lockstep_cuda") == std::string::npos);
  }
  const bool installed = !libraries.front().path.empty();
  expect_refusal(installed ? "CUDA_VISIBLE_DEVICES" : "there is no NVIDIA driver");
}

BOOST_AUTO_TEST_CASE(stub_driver) { expect_refusal("the CUDA toolkit's stub"); }

BOOST_AUTO_TEST_CASE(old_driver) {
  expect_refusal("the NVIDIA driver supports CUDA 11.4");
  const Library driver = load_gpu_backend().libraries().front();
  BOOST_TEST(driver.version == "for CUDA 11.4");
  BOOST_TEST(driver.path.ends_with("old_driver/libcuda.so.1"));
}

}  // namespace lockstep
