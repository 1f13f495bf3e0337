# The seeded simulator. It is the daemons' shell here, so it does without libdaemon.
check_PROGRAMS += tests/sim/simulate
TESTS += tests/sim/simulate
SLOW_TESTS += tests/sim/simulate
tests_sim_simulate_SOURCES = \
	tests/sim/coordinator_process.c \
	tests/sim/daemons.h \
	tests/sim/describe.c tests/sim/describe.h \
	tests/sim/fabric.c tests/sim/fabric.h \
	tests/sim/faults.c \
	tests/sim/fiber.c tests/sim/fiber.h \
	tests/sim/ledger.c tests/sim/ledger.h \
	tests/sim/life.c tests/sim/life.h \
	tests/sim/loops.c tests/sim/loops.h \
	tests/sim/main.c \
	tests/sim/mishaps.c \
	tests/sim/scenario.c tests/sim/scenario.h \
	tests/sim/server_process.c \
	tests/sim/workload_batches.c \
	tests/sim/workload_exact.c \
	tests/sim/workload_steps.c \
	tests/sim/workload_threads.c \
	tests/sim/world.c tests/sim/world.h
tests_sim_simulate_LDADD = libjob.la libshard.la libcommunicator.la libkvstore.la libprograms.la \
	libcommon.la
tests_sim_simulate_LDFLAGS = -Wl,--wrap=pthread_self

SEEDS = 100000
.PHONY: simulate
simulate: tests/sim/simulate
	tests/sim/simulate --seeds $(SEEDS) --failures 10
