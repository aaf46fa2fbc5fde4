// Images and labels from an LMDB of Datum records.
#pragma once

#include <memory>
#include <string>

#include "data/source.h"
#include "data/transform.h"

namespace lockstep {

std::unique_ptr<Source> open_datum_source(const std::string& folder, Transform transform);

}  // namespace lockstep
