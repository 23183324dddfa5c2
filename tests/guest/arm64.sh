#!/bin/sh
# The tests that need a PMU, which only the arm64 guest has. It runs busybox, hence a script.
set -eu

grep -qw safeprof.guest /proc/cmdline || {
  echo 'this test changes the machine, so it runs only in "tests/run guest"' >&2
  exit 1
}
mkdir /guest/work
cd /guest/work
watchdog=/proc/sys/kernel/nmi_watchdog

fail() {
  echo "FAILED: $1"
  cat ./*.log 2>/dev/null
  exit 1
}

watchdog_is() { [ "$(cat $watchdog)" = "$1" ]; }

# within SECONDS COMMAND...: waits until the command succeeds.
within() {
  end=$(($(date +%s) + $1))
  shift
  until "$@"; do
    [ "$(date +%s)" -le $end ] || fail "waited in vain for: $*"
    sleep 0.1
  done
}

# Sets $front_end, $supervisor and $guardian.
open_lease() {
  rm -f started stop
  safeprof lease --nmi-watchdog off -- sh -c 'touch started; until [ -e stop ]; do sleep 0.2; done' \
    2>lease.log &
  front_end=$!
  within 60 test -e started
  watchdog_is 0 || fail 'the lease left the watchdog on'
  supervisor=$(child_of $front_end safeprof-superv)
  guardian=$(child_of "$supervisor" safeprof-guard)
}

child_of() {
  child=$(cat /proc/[0-9]*/stat 2>/dev/null | awk -v parent="$1" -v name="($2)" \
    '$2 == name && $4 == parent { print $1 }')
  [ -n "$child" ] || fail "process $1 has no child $2" >&2
  echo "$child"
}

close_lease() {
  touch stop
  wait "$front_end" || fail "the lease exited with $?"
}

a_lease_switches_the_watchdog_and_restores_it() {
  open_lease
  close_lease
}

the_guardian_restores_the_watchdog() {
  open_lease
  kill -KILL "$supervisor"
  # The promised 2 s, and 2 s of slack for emulation.
  within 4 watchdog_is 1
  close_lease
}

restore_switches_the_watchdog_on_after_everything_is_killed() {
  open_lease
  kill -STOP "$guardian" "$supervisor" "$front_end"
  kill -KILL "$guardian" "$supervisor" "$front_end"
  wait "$front_end" 2>/dev/null || true
  touch stop
  sleep 0.5
  watchdog_is 0 || fail 'something survived'
  safeprof restore 2>restore.log || fail "restore exited with $?"
  grep -q host-recovered restore.log || fail 'restore did not say what it did'
}

a_profile_counts_cycles_and_names_functions() {
  safeprof collect --max-overhead 100% --frequency 199 --event cycles -- split 1 2>collect.log ||
    fail "collect exited with $?"
  safeprof report --format json >report.log || fail "report exited with $?"
  for expected in '"complete": true' '"event": "cycles"' '"name": "sixty"' '"name": "main"'; do
    grep -qF "$expected" report.log || fail "the report lacks $expected"
  done
}

a_function_has_its_instructions() {
  safeprof collect --max-overhead 100% --frequency 199 -- split 1 2>collect.log || fail "collect exited with $?"
  safeprof annotate sixty --asm >report.log || fail "annotate exited with $?"
  for expected in '[0-9]%  *[0-9a-f]*  L[0-9]*: ' ' b\.[a-z]*  *L[0-9]* ↑' ' bl  *clock_gettime@plt'; do
    grep -q "$expected" report.log || fail "the listing lacks $expected"
  done
}

the_method_cpu_names_functions() {
  safeprof collect --max-overhead 100% --frequency 199 --method cpu -- split 1 2>collect.log ||
    fail "collect exited with $?"
  safeprof report --format json >report.log || fail "report exited with $?"
  for expected in '"complete": true' '"method": "cpu"' '"name": "sixty"' '"name": "main"'; do
    grep -qF "$expected" report.log || fail "the report lacks $expected"
  done
}

microarch_counts_what_it_can_with_the_watchdog_off() {
  safeprof collect --max-overhead 100% --frequency 199 --analysis microarch -- \
    sh -c "split 1; cat $watchdog" >watchdog.log 2>collect.log || fail "collect exited with $?"
  [ "$(cat watchdog.log)" = 0 ] || fail 'the watchdog stayed on'
  safeprof report >report.log || fail "report exited with $?"
  for expected in '^  cycles  *[1-9]' '^  cache misses  *not counted here' '^ *[1-9][0-9,]* .* - *sixty$'; do
    grep -q "$expected" report.log || fail "the report lacks $expected"
  done
}

microarch_gives_the_watchdog_back_when_it_is_killed() {
  for victim in safeprof-superv safeprof; do
    # The previous front end may still be writing its file.
    safeprof collect -o $victim.data --max-overhead 100% --frequency 199 --analysis microarch -- sleep 30 2>collect.log &
    front_end=$!
    within 60 watchdog_is 0
    if [ $victim = safeprof ]; then kill -KILL $front_end; else kill -KILL "$(child_of $front_end $victim)"; fi
    within 4 watchdog_is 1
  done
}

a_sleep_has_its_stack() {
  safeprof collect --max-overhead 100% --analysis wait -- naps 2>collect.log || fail "collect exited with $?"
  safeprof report --format folded >report.log || fail "report exited with $?"
  grep -q 'main;long_nap;.*;.sleeping. ' report.log || fail 'the long nap is missing'
}

watchdog_is 1 || fail 'this guest has no NMI watchdog to switch'
for test in \
  a_lease_switches_the_watchdog_and_restores_it \
  the_guardian_restores_the_watchdog \
  restore_switches_the_watchdog_on_after_everything_is_killed \
  a_profile_counts_cycles_and_names_functions \
  a_function_has_its_instructions \
  the_method_cpu_names_functions \
  microarch_counts_what_it_can_with_the_watchdog_off \
  a_sleep_has_its_stack \
  microarch_gives_the_watchdog_back_when_it_is_killed; do
  printf 'test arm64::%s ... ' $test
  $test
  watchdog_is 1 || fail 'the watchdog was left off'
  rm ./*.log
  echo ok
done
