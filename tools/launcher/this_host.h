// The names that this host goes by.
#pragma once

#include <vector>

#include "core/shell.h"
#include "distributed/cores.h"
#include "launcher/hosts.h"

namespace lockstep::launcher {

// With those of `hosts` that mean this one. Only `may_resolve` lets it ask a name server.
Args names_of_this_host(const std::vector<Host>& hosts, bool may_resolve);

}  // namespace lockstep::launcher
