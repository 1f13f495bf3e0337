# The workloads of `corf bench`, and the benchmarks that are written in Python.

noinst_LTLIBRARIES += libbench.la
libbench_la_SOURCES = \
	bench/command/baseline.c bench/command/baseline.h \
	bench/command/bench.c bench/command/bench.h \
	bench/command/command.c bench/command/command.h \
	bench/command/cpu.c \
	bench/command/delay_proxy.c bench/command/delay_proxy.h \
	bench/command/dense.c \
	bench/command/keys.c bench/command/keys.h \
	bench/command/latency.c \
	bench/command/memory.c \
	bench/command/race.c bench/command/race.h \
	bench/command/round_trips.c \
	bench/command/servers.c \
	bench/command/sparse.c bench/command/sparse.h \
	bench/command/spread.c \
	bench/command/transport.c bench/command/transport.h \
	bench/command/workloads.h
libbench_la_CFLAGS = $(AM_CFLAGS) -fopenmp-simd

# The comparison with other systems runs from the source.
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard \
	$(srcdir)/bench/compare/*.py $(srcdir)/bench/compare/peers/*.py \
	$(srcdir)/docs/comparison.json $(srcdir)/docs/comparison.svg))
EXTRA_DIST += bench/python/allreduce.py bench/python/overhead.py bench/python/steps.c
