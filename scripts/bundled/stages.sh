# shellcheck shell=bash
# Runs gpu-check's stages, and keeps its report and its archive of logs up to date.
#
# A stage has no time limit of its own, since a cold cache can make a correct one take minutes. It
# fails as hung if it shows no sign of life, and is left unfinished if the time for all is up.

declare -A totals=([PASSED]=0 [FAILED]=0 [UNFINISHED]=0 [SKIPPED]=0)
running=
longest_silence=100
# A stage that ends well still fails if its log matches this.
forbidden='without a CUDA graph'

say() { printf '%s\n' "$*" | tee -a "$report"; }

# usage: verdict VERDICT NAME REMARK
verdict() {
  say "$(printf '%-10s %-24s %s' "$@")"
  ((++totals[$1]))
}

skip() { verdict SKIPPED "$@"; }

# usage: matching NAME REGEX
matching() {
  local line
  [[ -f $logs/$1.log ]] || return 0
  while IFS= read -r line; do
    if [[ $line =~ $2 ]]; then printf '%s\n' "$line"; fi
  done <"$logs/$1.log"
}

quote() {
  local line
  while IFS= read -r line; do say "    ${line:0:300}"; done
}

show() { matching "$@" | quote; }

pack_logs() {
  tar -czf "$archive.partial" -C "$logs/.." "${logs##*/}" && mv "$archive.partial" "$archive"
}

# The caches of timed engines and of kernels change while a program plans in silence.
signs_of_life() { stat -c '%s %y' "$1" "$LOCKSTEP_CACHE_DIR"/* 2>/dev/null; }

# Ends the running stage, and fails, if it is silent for too long.
watch() {
  local signs last_signs='' since=$SECONDS
  while kill -0 "$running" 2>/dev/null; do
    signs=$(signs_of_life "$1")
    if [[ $signs != "$last_signs" ]]; then last_signs=$signs since=$SECONDS; fi
    if ((SECONDS - since > longest_silence)); then kill "$running" && return 1; fi
    sleep 0.2
  done
}

# usage: stage NAME COMMAND...
stage() {
  local name=$1 log=$logs/$1.log start=$SECONDS left=$((seconds - SECONDS - grace - 2))
  local status has_hung=false errors
  shift
  if ((left < 1)); then
    verdict UNFINISHED "$name" "not started, since the time is up. Raise --seconds."
    return 1
  fi
  echo "\$ ${*@Q}" >"$log"
  timeout --kill-after "$grace" "$left" "$@" </dev/null >>"$log" 2>&1 &
  running=$!
  watch "$log" 2>>"$log" || has_hung=true
  wait $running 2>>"$log"
  status=$?
  running=
  pack_logs

  errors=$(matching "$name" "$forbidden|error: |^simulated GPU: |^========= [A-Z][a-z]")
  if $has_hung; then
    verdict FAILED "$name" "no sign of life for $longest_silence s"
    errors=
  elif ((status == 0)) && [[ -z $(matching "$name" "$forbidden") ]]; then
    verdict PASSED "$name" "$((SECONDS - start)) s"
    return 0
  elif ((SECONDS - start >= left && (status == 124 || status == 137))) && [[ -z $errors ]]; then
    verdict UNFINISHED "$name" "stopped after $left s, since the time is up. Raise --seconds."
  else
    verdict FAILED "$name" "status $status after $((SECONDS - start)) s"
  fi
  if [[ -n $errors ]]; then head -3 <<<"$errors"; else tail -3 "$log"; fi | quote
  return 1
}

# Runs a stage in which all attention must be fused.
must_fuse() {
  local forbidden="$forbidden|Attention is not fused"
  "$@"
}

conclude() {
  say "${totals[PASSED]} passed, ${totals[FAILED]} failed, ${totals[UNFINISHED]} unfinished," \
    "${totals[SKIPPED]} skipped, in $SECONDS s. The logs are in $archive."
  ((totals[FAILED] == 0)) || exit 1
  ((totals[UNFINISHED] == 0)) || exit 3
}

interrupt() {
  if [[ -n $running ]]; then kill "$running" && wait "$running"; fi
  pack_logs
  say "Interrupted${running:+ in the stage $name}."
  exit 130
}
trap interrupt INT TERM HUP
