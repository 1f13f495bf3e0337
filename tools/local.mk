# The corf command.

# These two are apart because the tests' harness uses them as well.
noinst_LTLIBRARIES += libfamily.la libreport.la
libfamily_la_SOURCES = \
	tools/run/chores.c tools/run/chores.h \
	tools/run/family.c tools/run/family.h
libreport_la_SOURCES = tools/report.c tools/report.h
libreport_la_LIBADD = $(JANSSON_LIBS)

noinst_LTLIBRARIES += libbench.la
libbench_la_SOURCES = \
	tools/bench/bench.c tools/bench/bench.h \
	tools/bench/command.c \
	tools/bench/cpu.c \
	tools/bench/dense.c \
	tools/bench/floor.c tools/bench/floor.h \
	tools/bench/keys.c tools/bench/keys.h \
	tools/bench/latency.c \
	tools/bench/memory.c \
	tools/bench/path.c \
	tools/bench/servers.c \
	tools/bench/sparse.c tools/bench/sparse.h
libbench_la_CFLAGS = $(AM_CFLAGS) -fopenmp-simd

# The comparison with other systems runs from the source.
EXTRA_DIST += docs/comparison.md $(patsubst $(srcdir)/%,%,$(wildcard \
	$(srcdir)/tools/compare/*.py $(srcdir)/tools/compare/peers/*.py \
	$(srcdir)/docs/comparison.json $(srcdir)/docs/comparison.svg))

bin_PROGRAMS += corf
corf_SOURCES = \
	tools/commands.h \
	tools/drain.c \
	tools/main.c \
	tools/run/command.c \
	tools/run/daemons.c tools/run/daemons.h \
	tools/run/front.c \
	tools/run/keeping.c tools/run/keeping.h \
	tools/run/run.h \
	tools/run/supervisor.c \
	tools/run/trainers.c tools/run/trainers.h \
	tools/run/witness.c tools/run/witness.h \
	tools/secret.c \
	tools/status.c \
	tools/stop.c
corf_LDADD = $(STORAGE_COMMAND_LIBS) \
	libbench.la libfamily.la libreport.la libprograms.la libcommon.la libcorf.la
