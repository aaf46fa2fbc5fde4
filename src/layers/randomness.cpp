#include "layers/randomness.h"

namespace lockstep::inline layers {

bool is_random_in_training(const proto::LayerParameter& layer) {
  return (layer.type() == "Dropout" && layer.dropout_param().dropout_ratio() > 0) ||
         layer.pooling_param().pool() == proto::PoolingParameter::STOCHASTIC ||
         layer.spp_param().pool() == proto::SPPParameter::STOCHASTIC ||
         layer.eltwise_param().operation() == proto::EltwiseParameter::STOCHASTIC_SUM;
}

}  // namespace lockstep::inline layers
