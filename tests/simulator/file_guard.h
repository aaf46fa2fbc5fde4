// Keeps a run that is only counted, and whose numbers mean nothing, from saving them as results.
#pragma once

namespace lockstep::simulator {

// From now on, the process ends instead of giving a file its final name.
void guard_files();

}  // namespace lockstep::simulator
