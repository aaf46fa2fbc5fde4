// Matrix products through oneDNN, in a block for each thread.
#include <algorithm>
#include <unordered_map>

#include "device/cpu/onednn_context.h"
#include "device/cpu/product_blocks.h"

namespace lockstep::cpu {
namespace {

// A product through oneDNN's matmul: for BF16, and for many matrices at once.
class MatmulRoutine final : public HostRoutine {
 public:
  MatmulRoutine(OneDnn::Context& context, const MatrixProduct& product,
                const std::vector<ProductBlock>& blocks)
      : context_(context) {
    const SingleThreaded single_threaded;
    for (const ProductBlock& block : blocks) {
      parts_.emplace_back(context.engine, product, block);
      scratchpad_bytes_ = std::max(scratchpad_bytes_, aligned_bytes_of(parts_.back().scratchpad));
    }
  }

  Index workspace_bytes() const override { return std::ssize(parts_) * scratchpad_bytes_; }

  void start() override {
    context_.run_parts(std::ssize(parts_), [this](int number) {
      Matmul& part = parts_[number];
      part.scratchpad.set_data_handle(static_cast<std::byte*>(workspace()) +
                                      number * scratchpad_bytes_);
      part.primitive.execute(part.stream, part.arguments);
      part.stream.wait();
    });
  }

 private:
  struct Matmul {
    Matmul(const dnnl::engine& engine, const MatrixProduct& whole, const ProductBlock& block)
        : stream(engine) {
      using Dimension = Index MatrixProduct::*;
      const auto matrices = [&](Dimension rows, Dimension columns, bool transposed,
                                bool is_wide = false) {
        const Dimension outer = transposed ? columns : rows;
        const Index line = transposed ? whole.*rows : whole.*columns;
        // oneDNN takes a single matrix for dense only if the unused stride between matrices is.
        const Index matrix = line * (block.batch > 1 ? whole.*outer : block.*outer);
        return Description({block.batch, block.*rows, block.*columns},
                           type_of(is_wide ? Precision::Fp32 : whole.precision),
                           {matrix, transposed ? 1 : line, transposed ? line : 1});
      };
      const Description left =
          matrices(&MatrixProduct::rows, &MatrixProduct::depth, whole.left_transposed);
      const Description right =
          matrices(&MatrixProduct::depth, &MatrixProduct::columns, whole.right_transposed);
      const Description result =
          matrices(&MatrixProduct::rows, &MatrixProduct::columns, false, whole.wide.result);
      dnnl::post_ops afterwards;
      if (whole.accumulates) afterwards.append_sum();
      dnnl::primitive_attr attributes;
      attributes.set_post_ops(afterwards);
      const auto plan =
          describe_primitive<dnnl::matmul>(engine, std::tuple{left, right, result}, attributes);
      primitive = dnnl::matmul(plan);
      scratchpad = {plan.scratchpad_desc(), engine, nullptr};
      arguments = {{DNNL_ARG_SRC, {left, engine, block.left}},
                   {DNNL_ARG_WEIGHTS, {right, engine, block.right}},
                   {DNNL_ARG_DST, {result, engine, block.result}},
                   {DNNL_ARG_SCRATCHPAD, scratchpad}};
    }

    dnnl::stream stream;
    dnnl::matmul primitive;
    dnnl::memory scratchpad;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  OneDnn::Context& context_;
  std::vector<Matmul> parts_;
  Index scratchpad_bytes_ = 0;  // Of each part.
};

class ProductRoutine final : public HostRoutine {
 public:
  ProductRoutine(OneDnn::Context& context, const MatrixProduct& product,
                 std::vector<ProductBlock> blocks)
      : context_(context), product_(product), blocks_(std::move(blocks)) {}

  void start() override {
    context_.run_parts(std::ssize(blocks_), [this](int part) { multiply(blocks_[part]); });
  }

 private:
  void multiply(const ProductBlock& block) const {
    const MatrixProduct& p = product_;
    const auto view = [](void* array, Index pitch) {
      return MatrixView{static_cast<float*>(array), pitch};
    };
    multiply_tile({block.rows, block.columns, p.depth,
                   view(block.left, p.left_transposed ? p.rows : p.depth), p.left_transposed,
                   view(block.right, p.right_transposed ? p.depth : p.columns), p.right_transposed,
                   view(block.result, p.columns), p.accumulates});
  }

  OneDnn::Context& context_;
  MatrixProduct product_;
  std::vector<ProductBlock> blocks_;
};

}  // namespace

std::unique_ptr<Routine> OneDnn::plan(const MatrixProduct& product, int threads) {
  std::vector<ProductBlock> blocks = blocks_of(product, threads);
  if (product.batch == 1 && product.precision != Precision::Bf16)
    return std::make_unique<ProductRoutine>(*context_, product, std::move(blocks));
  return std::make_unique<MatmulRoutine>(*context_, product, blocks);
}

void multiply_tile(const ProductTile& tile) {
  const dnnl_status_t status =
      dnnl_sgemm(tile.left_transposed ? 'T' : 'N', tile.right_transposed ? 'T' : 'N', tile.rows,
                 tile.columns, tile.depth, 1, tile.left.start.floats(), tile.left.pitch,
                 tile.right.start.floats(), tile.right.pitch, tile.accumulates ? 1.0F : 0.0F,
                 tile.result.start.floats(), tile.result.pitch);
  dnnl::error::wrap_c_api(status, "oneDNN could not multiply two matrices");
}

}  // namespace lockstep::cpu
