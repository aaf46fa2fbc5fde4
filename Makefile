# A thin front for CMake. Settings go in Makefile.config, or on the command line.
-include Makefile.config

BUILD_DIR ?= build
BIN_DIR ?= bin
PREFIX ?= /usr/local
BUNDLE_CUDA ?= 12 13
JOBS ?= $(shell nproc)

switch = $(if $(filter-out 0,$(1)),$(2),$(3))
# Once the tests' Python is there, every build uses it, so that none has to configure afresh.
VENV := $(abspath $(BUILD_DIR))/test-venv
OWN_PYTHON := $(findstring -DLOCKSTEP_OPENCV_PYTHON,$(CMAKE_FLAGS))
WITH_VENV = $(if $(OWN_PYTHON),,$(shell test -f "$(VENV)/installed" && echo 1))
PYTHON_OPTIONS = $(if $(WITH_VENV),-DLOCKSTEP_PYTHON=ON -DLOCKSTEP_OPENCV_PYTHON="$(VENV)/bin/python")
OPTIONS = -DLOCKSTEP_BIN_DIR="$(abspath $(BIN_DIR))" \
	-DCMAKE_BUILD_TYPE=$(call switch,$(DEBUG),Debug,Release) \
	-DLOCKSTEP_CPU_ONLY=$(call switch,$(CPU_ONLY),ON,OFF) -DLOCKSTEP_SANITIZE="$(SANITIZE)" \
	-DCUDA_DIR="$(CUDA_DIR)" -DCUDA_ARCH="$(CUDA_ARCH)" \
	-DCUDNN_DIR="$(CUDNN_DIR)" -DNCCL_DIR="$(NCCL_DIR)" -DMPI_HOME="$(MPI_DIR)" \
	$(PYTHON_OPTIONS) $(CMAKE_FLAGS)
BUILD := MAKEFLAGS= cmake --build "$(BUILD_DIR)" --parallel $(JOBS)

# The scripts read these.
export USE_CONDA CONDA_CUDA CONDA_MPI CPU_ONLY CUDA_DIR MPI_DIR
ifneq ($(USE_CONDA),0)
export PATH := $(CURDIR)/conda-env/bin:$(PATH)
CONDA_SETTINGS := $(USE_CONDA)$(CONDA_CUDA)$(CONDA_MPI)$(if $(wildcard conda-env),$(MPI_DIR))
endif
export PATH := $(if $(MPI_DIR),$(MPI_DIR)/bin:)$(PATH)

.PHONY: all configure packages venv data demo simulator test lint install bundle clean
.NOTPARALLEL:

all: configure
	@$(BUILD)

configure: $(if $(CONDA_SETTINGS),packages)
	@scripts/configure "$(BUILD_DIR)" $(OPTIONS)

packages:
	@scripts/install-packages

venv: packages
	@$(if $(OWN_PYTHON),true,scripts/make-venv "$(VENV)" tests/requirements.txt)

data: packages all
	@examples/fashion_mnist/make-data "$(BIN_DIR)"

demo: data
	@examples/fashion_mnist/demo "$(BIN_DIR)"

# For scripts/simulate-gpu, which reads the last line. A build keeps the settings that it has.
simulator: $(if $(wildcard $(BUILD_DIR)/options),,configure)
	@test -d "$(BUILD_DIR)/tests/simulator" || \
		{ echo "error: the simulator needs the CUDA back end. docs/gpu.md says how to build it."; exit 1; }
	@$(BUILD) --target all gpu_simulator
	@echo "$(abspath $(BUILD_DIR))/simulator/libcuda.so.1"

test: venv all
	@$(BUILD) --target tests
	@ctest --test-dir "$(BUILD_DIR)" --parallel 2 --verbose

lint: venv
	@scripts/lint "$(BUILD_DIR)/lint" $(OPTIONS)

install: all
	@cmake --install "$(BUILD_DIR)" --prefix "$(PREFIX)"

bundle: packages all
	@scripts/install-packages patchelf
	@$(BUILD) --target unit_tests rank_tests kernel_bandwidth
	@MAKEFLAGS= JOBS=$(JOBS) scripts/bundle-parts "$(BUILD_DIR)" $(call switch,$(CPU_ONLY),,$(BUNDLE_CUDA))
	@scripts/bundle "$(BUILD_DIR)" "$(BIN_DIR)" $(call switch,$(CPU_ONLY),,$(BUNDLE_CUDA))

clean:
	rm -rf "$(BUILD_DIR)" "$(BIN_DIR)"
