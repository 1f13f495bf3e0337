# The seeded simulator. It is the daemons' shell here, so it does without libdaemon.
check_PROGRAMS += tests/sim/simulate
TESTS += tests/sim/simulate
QUICK_TESTS += tests/sim/simulate
tests_sim_simulate_SOURCES = \
	tests/sim/coordinator_process.c \
	tests/sim/daemons.h \
	tests/sim/describe.c tests/sim/describe.h \
	tests/sim/fabric.c tests/sim/fabric.h \
	tests/sim/faults.c \
	tests/sim/fiber.c tests/sim/fiber.h \
	tests/sim/folder.c tests/sim/folder.h \
	tests/sim/workloads/oracle.c tests/sim/workloads/oracle.h \
	tests/sim/incarnation.c tests/sim/incarnation.h \
	tests/sim/workloads/loops.c tests/sim/workloads/loops.h \
	tests/sim/main.c \
	tests/sim/self_faults.c \
	tests/sim/scenario.c tests/sim/scenario.h \
	tests/sim/server_process.c \
	tests/sim/servers.c \
	tests/sim/sim_driver.c tests/sim/sim_driver.h \
	tests/sim/verify.c \
	tests/sim/workloads/batches.c \
	tests/sim/workloads/collectives.c \
	tests/sim/workloads/exact.c \
	tests/sim/workloads/rollbacks.c \
	tests/sim/workloads/messages.c \
	tests/sim/workloads/rounds.c \
	tests/sim/workloads/shortages.c \
	tests/sim/workloads/steps.c \
	tests/sim/workloads/threads.c \
	tests/sim/world.c tests/sim/world.h
tests_sim_simulate_LDADD = libjob.la libshard.la libcommunicator.la libkvstore.la libprograms.la \
	libcheckpoint_folder.la libcommon.la
tests_sim_simulate_LDFLAGS = -Wl,--wrap=pthread_self,--wrap=store_bytes

SEEDS = 100000
.PHONY: simulate
simulate: tests/sim/simulate
	tests/sim/simulate --seeds $(SEEDS) --failures 10

# Planted bugs. Each simulator has one edited copy of a file, which the linker takes in place of
# the library's. "make check" runs the quick ones, and makes sure that all still apply.
planted_bugs = \
	abort-wakes-no-one \
	checkpoint-trusted-from-memory \
	commit-takes-half-a-push \
	evicted-abort-succeeds \
	geo-copy-outlives-a-barrier \
	hang-unnoticed \
	late-update-counted \
	meeting-one-short \
	moving-link-counts-as-silence \
	own-pause-counts-as-absence \
	rejection-spreads-to-other-tables \
	repeat-applied-twice \
	repeated-by-a-timer \
	rescue-writes-only-heads \
	rounding-position-not-loaded \
	rule-01-repeat-served-anew \
	rule-02-attempts-share-a-name \
	rule-02-one-relay-suffices \
	rule-02-relay-ignores-rejections \
	rule-02-relay-overtakes-the-chain \
	rule-03-commit-drops-later-pushes \
	rule-04-correction-misses-writes \
	rule-04-filter-begins-empty \
	rule-04-pull-does-not-wait \
	rule-04-read-ahead-lacks-a-commit \
	rule-05-record-not-kept \
	rule-05-record-not-resent \
	rule-06-refusal-leaves-a-gap \
	rule-06-write-abandoned \
	rule-07-numbers-outlive-a-restart \
	rule-08-repeat-acknowledged-early \
	rule-09-deposed-head-believed \
	rule-10-handover-before-copies-match \
	rule-11-copy-lacks-staged-pushes \
	rule-12-learner-not-awaited \
	rule-12-learner-promoted-early \
	rule-13-announced-before-stored \
	rule-13-old-view-believed \
	rule-14-stall-counts-as-silence \
	rule-15-last-copy-evicted-early \
	rule-16-coordinator-takes-old-steps \
	rule-16-shard-takes-old-writes \
	rule-17-checkpoint-outlives-a-rollback \
	rule-17-numbers-outlive-a-rollback \
	rule-18-parts-of-different-steps \
	rule-19-queue-captured-last \
	rule-20-loop-ends-unsaved \
	rule-21-complaints-ignored \
	rule-22-merged-after-numbering \
	rule-23-new-table-loses-its-values \
	rule-24-collective-ends-two-ways \
	rule-25-lease-never-ends \
	rule-25-lease-outlives-own-write \
	rule-25-write-ignores-leases \
	slots-out-of-order \
	staleness-exceeded \
	step-overtakes-a-collective \
	stop-drops-a-begun-batch \
	version-outlives-a-write \
	write-without-keys-believed
quick_planted_bugs = rule-02-attempts-share-a-name rule-05-record-not-resent \
	rule-14-stall-counts-as-silence rule-22-merged-after-numbering
planted_copies = $(planted_bugs:%=tests/sim/planted/%.copy)
planted_simulators = $(planted_bugs:%=tests/sim/planted/%.sim)
quick_planted_simulators = $(quick_planted_bugs:%=tests/sim/planted/%.sim)

tests/sim/planted/%.copy: tests/sim/planted/%.bug tests/sim/plant.sh tests/sim/simulate
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(srcdir)/tests/sim/plant.sh $(srcdir) $< >$@.tmp && mv $@.tmp $@
tests/sim/planted/%.sim: tests/sim/planted/%.copy
	$(AM_V_CC)$(COMPILE) -w -x c -c $< -o $@.o
	$(AM_V_at)$(LIBTOOL) --silent --tag=CC --mode=link $(CCLD) $(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) \
		$(tests_sim_simulate_LDFLAGS) -o $@ $@.o $(tests_sim_simulate_OBJECTS) \
		$(tests_sim_simulate_LDADD) $(LIBS)
	$(AM_V_at)rm $@.o

TESTS += tests/sim/test_planted.sh
check_DATA = $(quick_planted_simulators)
AM_TESTS_ENVIRONMENT += export CORF_PLANTED='$(quick_planted_simulators)';
EXTRA_DIST += tests/sim/plant.sh tests/sim/test_planted.sh $(planted_bugs:%=tests/sim/planted/%.bug)
CLEANFILES += $(planted_copies) $(planted_simulators)

.PHONY: planted-bugs
planted-bugs: $(planted_copies) $(planted_simulators)
	@CORF_PROGRAM_DIR=. CORF_SOURCE_DIR=$(srcdir) \
		$(srcdir)/tests/sim/test_planted.sh $(planted_simulators)
