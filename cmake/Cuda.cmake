# Finds what the CUDA back end needs, and sets LOCKSTEP_CUDA if all of it is there.
option(LOCKSTEP_REQUIRE_CUDA "Fail rather than build without the CUDA back end" OFF)
set(CUDA_DIR "" CACHE PATH "The CUDA toolkit, if nvcc is not on the PATH or in /usr/local/cuda")
set(CUDA_ARCH "" CACHE STRING "Compute capabilities to compile for, such as \"80 90\"")
set(CUDNN_DIR "" CACHE PATH "The folder that holds cuDNN's include/ and lib/")
set(NCCL_DIR "" CACHE PATH "The folder that holds NCCL's include/ and lib/")
set(CUDNN_FRONTEND_DIR "" CACHE PATH "cudnn-frontend 1.23, instead of a download by pip")

set(LOCKSTEP_CUDA OFF)
if(LOCKSTEP_CPU_ONLY)
  return()
endif()

# A macro, so that it returns from this file.
macro(go_without_cuda reason)
  if(LOCKSTEP_REQUIRE_CUDA)
    message(FATAL_ERROR "The CUDA back end is required, but ${reason}")
  endif()
  message(STATUS "Building for the CPU only: ${reason}")
  return()
endmacro()

# Defines nvidia::<name> if it is found. A folder that the user names is the only one searched.
function(import_nvidia_library name header file folder)
  set(places HINTS "${CUDAToolkit_BIN_DIR}/.." ${CUDAToolkit_TARGET_DIR} PATHS /usr/local/cuda)
  if(folder)
    set(places HINTS "${folder}" NO_DEFAULT_PATH)
  endif()
  find_path(headers ${header} ${places} PATH_SUFFIXES include NO_CACHE)
  find_library(library NAMES ${file} ${places} PATH_SUFFIXES lib64 lib NO_CACHE)
  if(headers AND library)
    add_library(nvidia::${name} SHARED IMPORTED)
    set_target_properties(nvidia::${name} PROPERTIES
      IMPORTED_LOCATION "${library}" INTERFACE_INCLUDE_DIRECTORIES "${headers}")
  endif()
endfunction()

# NVIDIA ships the frontend's headers in a wheel. They are the same for every platform, so one
# fixed wheel serves all machines.
function(download_cudnn_frontend folder)
  set(sha256 7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385)
  file(WRITE "${folder}/requirements.txt" "nvidia-cudnn-frontend==1.23.0 --hash=sha256:${sha256}\n")
  set(python python3)
  if(SKBUILD)  # Inside `pip install`, only this one has pip.
    set(python "${Python_EXECUTABLE}")
  endif()
  message(STATUS "Downloading cudnn-frontend with pip")
  execute_process(
    COMMAND "${python}" -m pip download --quiet --no-deps --only-binary=:all: --require-hashes
            --implementation cp --python-version 3.11 --platform manylinux_2_28_x86_64
            --retries 2 --requirement requirements.txt
    WORKING_DIRECTORY "${folder}" RESULT_VARIABLE failed)
  if(NOT failed)
    file(GLOB wheel "${folder}/*.whl")
    file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${folder}" PATTERNS "include/*")
  endif()
endfunction()

if(CUDA_DIR)
  find_program(nvcc nvcc HINTS "${CUDA_DIR}/bin" NO_DEFAULT_PATH NO_CACHE)
else()
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} nvcc PATHS /usr/local/cuda/bin NO_CACHE)
endif()
if(NOT nvcc)
  go_without_cuda("nvcc was not found. Install CUDA 12 or 13, or set CUDA_DIR.")
endif()
execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE nvcc_banner)
string(REGEX MATCH "release ([0-9.]+)" nvcc_release "${nvcc_banner}")
set(nvcc_release "${CMAKE_MATCH_1}")
if(nvcc_release VERSION_LESS 12)
  go_without_cuda("${nvcc} is of CUDA ${nvcc_release}. Install CUDA 12 or 13, or set CUDA_DIR.")
endif()

# Code for x.0 also runs on x.y, and later cards compile the PTX of the last entry.
if(CUDA_ARCH)
  string(REGEX MATCHALL "[0-9]+[a-z]?" architectures "${CUDA_ARCH}")
elseif(LOCKSTEP_DEFAULT_CUDA_ARCH)
  set(architectures ${LOCKSTEP_DEFAULT_CUDA_ARCH})
elseif(nvcc_release VERSION_LESS 13)
  set(architectures 70 80 90)
else()
  set(architectures 75 80 90)
endif()
if(NOT architectures OR CUDA_ARCH MATCHES "\\.")
  message(FATAL_ERROR "CUDA_ARCH is \"${CUDA_ARCH}\". Give capabilities such as \"80 90\".")
endif()
list(SORT architectures COMPARE NATURAL)
list(JOIN architectures " " LOCKSTEP_CUDA_ARCH)
list(POP_BACK architectures newest)
list(TRANSFORM architectures APPEND -real)
set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest})

set(CMAKE_CUDA_COMPILER "${nvcc}")
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
file(WRITE "${PROJECT_BINARY_DIR}/probe.cu" "#include <array>\n")
execute_process(COMMAND "${nvcc}" -ccbin "${CMAKE_CUDA_HOST_COMPILER}" -E probe.cu
  WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" RESULT_VARIABLE nvcc_failed OUTPUT_QUIET)
if(nvcc_failed)
  go_without_cuda("nvcc rejects ${CMAKE_CUDA_HOST_COMPILER}. Set CMAKE_CUDA_HOST_COMPILER.")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
file(REAL_PATH "${nvcc}" wanted_nvcc)
file(REAL_PATH "${CMAKE_CUDA_COMPILER}" first_nvcc)
if(NOT first_nvcc STREQUAL wanted_nvcc)
  message(FATAL_ERROR "This build folder is set up for ${first_nvcc}. Delete it to use ${nvcc}.")
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # The first to know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()

find_package(CUDAToolkit QUIET)
# The frontend calls NVRTC. CUDA::nvrtc would link the driver too, and so not load without one.
import_nvidia_library(nvrtc nvrtc.h nvrtc "")
if(NOT TARGET CUDA::cublasLt OR NOT TARGET nvidia::nvrtc)
  go_without_cuda("the toolkit of ${nvcc} lacks cuBLAS or NVRTC. Install them.")
endif()
# NVIDIA's Python wheels have these two under their versioned names only.
import_nvidia_library(cudnn cudnn_graph.h libcudnn.so.9 "${CUDNN_DIR}")
if(NOT TARGET nvidia::cudnn)
  go_without_cuda("cuDNN 9 was not found. Install it, or set CUDNN_DIR.")
endif()
import_nvidia_library(nccl nccl.h libnccl.so.2 "${NCCL_DIR}")
if(NOT TARGET nvidia::nccl)
  go_without_cuda("NCCL was not found. Install it, or set NCCL_DIR.")
endif()

set(frontend "${CUDNN_FRONTEND_DIR}")
if(NOT frontend)
  set(frontend "${PROJECT_BINARY_DIR}/cudnn-frontend")
  if(NOT EXISTS "${frontend}/include/cudnn_frontend.h")
    download_cudnn_frontend("${frontend}")
  endif()
endif()
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS "${frontend}" PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  go_without_cuda("cudnn-frontend is not in ${frontend}. Install pip, or set CUDNN_FRONTEND_DIR.")
endif()

# Kernels call constexpr functions of the standard library, such as std::array's. Their PTX stays
# plain text, which the simulated GPU reads, and which packs better into the bundle.
set(flags --expt-relaxed-constexpr --no-compress
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(LOCKSTEP_WERROR)
  list(APPEND flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
target_compile_options(lockstep_settings INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

set(LOCKSTEP_CUDA ON)
message(STATUS "Building the CUDA back end with CUDA ${nvcc_release}, for ${LOCKSTEP_CUDA_ARCH}")
