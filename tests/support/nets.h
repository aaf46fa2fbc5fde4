// Running a net that a test writes out, and checking its gradients.
#pragma once

#include <map>
#include <string>

#include "compiler/deploy_net.h"
#include "net/net_runner.h"
#include "support/devices.h"

namespace lockstep::test {

NetDescription parse_net(const std::string& text, proto::Phase phase = proto::TRAIN);
// An Input layer with one top.
std::string input(const std::string& name, const Shape& shape);

// Sorted, and without those that tests register.
std::vector<std::string> built_in_types();

// A net on a device of its own.
struct TestNet {
  TestNet(NetDescription description, Context own_context, const NetSetup& setup = {},
          Precision precision = Precision::Fp32);
  TestNet(const std::string& text, const std::string& device, const NetSetup& setup = {})
      : TestNet(parse_net(text), make_context(device), setup) {}

  // Both start at the beginning of the stream, so they draw the same random numbers each time.
  Tensors forward(const Tensors& inputs = {});
  // Returns the outputs, and under "d <name>" and "d <layer> <i>" the gradients of the inputs and
  // the parameters.
  Tensors backward(const Tensors& inputs = {}, const Tensors& output_gradients = {});

  // The index of the last top of this name.
  int top(const std::string& name) const { return net.info().tops_named(name).back(); }
  // Downloads a top that the program keeps.
  Tensor read(const CompiledNet& program, const std::string& name) const {
    return program.top(top(name)).download(net.executor());
  }

  Context context;
  Net net;
  NetRunner runner{net};
  std::set<std::string> kept;  // Blobs that are returned with the outputs.
  float loss = 0;              // Of the last pass.

 private:
  Tensors run(ProgramKey key, const Tensors& inputs, const Tensors& output_gradients);
};

// The memory that a program takes besides the weights and their gradients.
inline Index activation_bytes(const CompiledGraph& graph) {
  return graph.memory.persistent_bytes + graph.memory.scratch_bytes;
}

// Distinct values in (-1, 1), well apart from one another and from 0.
Tensor spread_values(const Shape& shape, unsigned seed);

// Compares the gradient of every parameter, and of every input that is not `fixed`, with central
// differences.
void expect_true_gradients(const std::string& text, const std::string& device,
                           const Tensors& fixed = {});

}  // namespace lockstep::test
