# One non-recursive build. Each folder lists its own targets in its local.mk.

ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(builddir) -I$(srcdir)/communicator \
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
EXTRA_DIST = .ci/stages .clang-format .clang-tidy LICENSE bootstrap
TESTS =

# Of TESTS: those that CI also runs under ThreadSanitizer, and those that it runs only in the
# optimised build.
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
include common/tables.mk
include common/programs.mk
include kvstore/local.mk
include kvstore/checkpoints.mk
include server/local.mk
include coordinator/local.mk
include communicator/local.mk
include communicator/cuda/local.mk
include tools/local.mk
include tools/io/local.mk
include examples/local.mk
include python/local.mk
include man/local.mk
include deploy/local.mk
include tests/local.mk
include tests/messages/local.mk
include tests/sim/local.mk
include tests/core/local.mk
include tests/storage/local.mk
include tests/trust/local.mk
include tests/fuzz/local.mk
include tests/cuda/local.mk
