# The libraries that every build needs. scripts/install-packages installs them. All are looked for
# before the build gives up, so that one message names all that are missing.
set(missing "")

macro(find_needed name debian_package)
  find_package(${name} ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND missing ${debian_package})
  endif()
endmacro()

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_needed(MPI libopenmpi-dev COMPONENTS CXX)
find_needed(ZLIB zlib1g-dev)
find_needed(fmt libfmt-dev QUIET)
find_needed(GIF libgif-dev 5.1)
find_needed(JPEG libjpeg-dev)
find_needed(PNG libpng-dev)
find_needed(TIFF libtiff-dev 4.5)  # The first with error handlers for each file.
find_needed(nlohmann_json nlohmann-json3-dev QUIET)
find_needed(HDF5 libhdf5-dev COMPONENTS C)

# Protobuf 22 and later can only be found through their own package.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_needed(Protobuf libprotobuf-dev)
endif()
if(NOT TARGET protobuf::protoc)
  list(APPEND missing protobuf-compiler)
endif()

# These have no CMake package on some systems, or one that demands more than we use.
macro(import_library name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${name})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    list(APPEND missing ${debian_package})
  endif()
  add_library(system::${name} UNKNOWN IMPORTED)
  set_target_properties(system::${name} PROPERTIES
    IMPORTED_LOCATION "${${name}_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
endmacro()

import_library(archive archive.h libarchive-dev)
import_library(dnnl dnnl.hpp libdnnl-dev)
import_library(gflags gflags/gflags.h libgflags-dev)
import_library(glog glog/logging.h libgoogle-glog-dev)
import_library(leveldb leveldb/db.h libleveldb-dev)
import_library(lmdb lmdb.h liblmdb-dev)
import_library(webp webp/decode.h libwebp-dev)
import_library(webpdemux webp/demux.h libwebp-dev)
target_compile_definitions(system::glog INTERFACE GLOG_USE_GLOG_EXPORT)

if(missing)
  list(REMOVE_DUPLICATES missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Libraries that Lockstep needs are missing. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${missing}\n"
    "Elsewhere, or without root, conda-forge has them: see docs/install.md.")
endif()
