# What all tests share, and the tests of the build itself.

# Tests find the programs in $CORF_PROGRAM_DIR, and their samples under $CORF_SOURCE_DIR.
AM_TESTS_ENVIRONMENT = \
	export CORF_PROGRAM_DIR='$(abs_builddir)' CORF_SOURCE_DIR='$(abs_srcdir)'; \
	export CORF_TEST_DATA="$${CORF_TEST_DATA:-$(abs_srcdir)/../shared/data}"; \
	export UBSAN_OPTIONS="print_stacktrace=1:$$UBSAN_OPTIONS"; \
	export TSAN_OPTIONS="suppressions=$(abs_srcdir)/tests/support/tsan.supp:atexit_sleep_ms=0:$$TSAN_OPTIONS";

LOG_COMPILER = $(srcdir)/tests/support/bounded.sh

.PHONY: check-quick check-sanitized check-threaded check-unsanitized tidy
check-unsanitized: all tests/support/trainer
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS TESTS='$(UNSANITIZED_TESTS) $(LONG_TESTS)' check_PROGRAMS=
check-quick: all tests/support/trainer
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS TESTS='$(QUICK_TESTS)' check_PROGRAMS= check_DATA= \
		check_LTLIBRARIES=
check-sanitized:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(filter-out $(LONG_TESTS),$(TESTS))'
check-threaded:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(THREADED_TESTS)' check_DATA= \
		check_PROGRAMS='$(filter-out $(filter-out $(THREADED_TESTS),$(TESTS)),$(check_PROGRAMS))'

# "make tidy" checks every C file; "make tidy/kvstore/store.c" checks one.
# The analyzer's own budget for a function, 225000, takes over ten times as long.
CLANG_TIDY = clang-tidy
TIDY_NODES = 15000
tidy: $(addprefix tidy/,$(sort $(filter %.c,$(DIST_SOURCES))))
tidy/%.c: $(BUILT_SOURCES)
	$(AM_V_at)$(CLANG_TIDY) --quiet $(srcdir)/$*.c -- -std=c11 -fno-caret-diagnostics $(DEFS) \
		$(AM_CPPFLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)

# ---- The build ----

QUICK_TESTS += tests/build/test_exports.sh tests/build/test_layering.py tests/build/test_manual.py
TESTS += tests/build/test_exports.sh tests/build/test_layering.py tests/build/test_manual.py \
	tests/build/test_prefix.sh
EXTRA_DIST += \
	tests/.clang-tidy \
	tests/build/installed.c \
	tests/build/installed.sh \
	tests/build/layering.py \
	tests/build/test_exports.sh \
	tests/build/test_layering.py \
	tests/build/test_manual.py \
	tests/build/test_prefix.sh \
	tests/support/bounded.sh \
	tests/support/testing.h \
	tests/support/tsan.supp

installcheck-local:
	CC='$(CC) $(CFLAGS)' $(srcdir)/tests/build/installed.sh '$(bindir)' '$(libdir)'

# ---- The harness for real processes ----

check_LTLIBRARIES += libharness.la
libharness_la_SOURCES = \
	tests/support/checks.c tests/support/checks.h \
	tests/support/cluster.c tests/support/cluster.h \
	tests/support/copies.c tests/support/copies.h \
	tests/support/counting.c tests/support/counting.h \
	tests/support/hosts.c tests/support/hosts.h \
	tests/support/load.c tests/support/load.h \
	tests/support/process.c tests/support/process.h \
	tests/support/setting.h \
	tests/support/wiretap.c tests/support/wiretap.h
HARNESS_LIBS = libharness.la libprocess_tree.la libreport.la libprograms.la libcommon.la libcorf.la \
	$(CMOCKA_LIBS)

# A program links these unless it has an LDADD of its own, as all of the product's do.
LDADD = $(HARNESS_LIBS)

check_PROGRAMS += tests/support/trainer
tests_support_trainer_LDFLAGS = -no-install

failing_allocator = tests/support/failing_allocator.c tests/support/failing_allocator.h
FAILING_ALLOCATOR_FLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc \
	-Wl,--wrap=posix_memalign,--wrap=realloc,--wrap=reallocarray,--wrap=strdup,--wrap=free,--wrap=mmap

EXTRA_DIST += tests/samples
