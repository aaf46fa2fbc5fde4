# What Lockstep needs on the CPU. scripts/install-conda reads one package a line, and adds CUDA.
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14  # The newest that CUDA 12 accepts.
  - binutils  # For `ar`, which a machine without a compiler lacks too.
  - cmake>=3.25.2
  - ninja
  - python=3.12  # The pins of tests/requirements.txt have wheels for it.
  - pip
  - curl
  - openmpi=5
  - onednn=3.*=omp_*
  - libprotobuf
  - glog
  - gflags
  - fmt
  - lmdb
  - leveldb
  - hdf5=*=nompi_*
  - zlib
  - libjpeg-turbo
  - libpng
  - libwebp-base
  - libtiff>=4.5
  - giflib
  - libarchive
  - libboost-devel
  - nlohmann_json
