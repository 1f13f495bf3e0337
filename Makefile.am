# One non-recursive build. Each folder lists its own targets in its local.mk.

ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(builddir) -I$(srcdir)/include \
	-DCORF_BINDIR='"$(bindir)"' $(DEPENDENCY_CPPFLAGS)

# -ffp-contract=off: a multiply-add fused by the compiler would change the bits of a result.
# The three flags after it let loops be vectorised, and change no result.
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno \
	-fno-trapping-math -fopenmp-simd \
	-Wall -Wextra $(SHADOW_CFLAGS) -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla $(WERROR_CFLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
include_HEADERS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .ci/stages .clang-format .clang-tidy CHANGELOG.md CONTRIBUTING.md LICENSE README.md \
	bootstrap $(addsuffix /layers,common communicator coordinator kvstore server tools)
TESTS =

# Of TESTS: those of the quick check, those that CI also runs under ThreadSanitizer, and those that
# it runs only in the optimised build.
QUICK_TESTS =
THREADED_TESTS =
LONG_TESTS =

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = corf.pc

%.pb-c.c %.pb-c.h: %.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=$(builddir) $(srcdir)/$*.proto

# Changes when configure is given other folders to install in, as some products have them built in.
CLEANFILES += install-folders
install-folders: Makefile
	@echo '$(bindir) $(libdir)' | cmp -s - $@ || echo '$(bindir) $(libdir)' >$@

include common/local.mk
include common/table/optimizers/local.mk
include kvstore/local.mk
include server/local.mk
include coordinator/local.mk
include communicator/local.mk
include communicator/cuda/local.mk
include bench/local.mk
include tools/local.mk
include tools/io/local.mk
include examples/local.mk
include python/local.mk
include man/local.mk
include deploy/local.mk
include tests/local.mk
include tests/unit/local.mk
include tests/sim/local.mk
include tests/process/local.mk
include tests/soak/local.mk
include tests/bench/local.mk
include tests/fuzz/local.mk
include tests/unit/cuda/local.mk
