# What all tests share, and the tests of the build itself.

# Tests find the programs in $CORF_PROGRAM_DIR, and their samples under $CORF_SOURCE_DIR.
AM_TESTS_ENVIRONMENT = \
	export CORF_PROGRAM_DIR='$(abs_builddir)' CORF_SOURCE_DIR='$(abs_srcdir)'; \
	export CORF_TEST_DATA="$${CORF_TEST_DATA:-$(abs_srcdir)/../shared/data}"; \
	export UBSAN_OPTIONS="print_stacktrace=1:$$UBSAN_OPTIONS"; \
	export TSAN_OPTIONS="suppressions=$(abs_srcdir)/tests/support/tsan.supp:$$TSAN_OPTIONS";

# A test that hangs fails, and its log is kept.
LOG_COMPILER = timeout --verbose --kill-after=10 300

.PHONY: check-threaded list-quick-tests tidy
list-quick-tests:
	@echo $(filter-out $(SLOW_TESTS),$(TESTS))
check-threaded:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(THREADED_TESTS)'

# "make tidy" checks every C file; "make tidy/kvstore/store.c" checks one.
CLANG_TIDY = clang-tidy
tidy: $(addprefix tidy/,$(sort $(filter %.c,$(DIST_SOURCES))))
tidy/%.c: $(BUILT_SOURCES)
	$(AM_V_at)$(CLANG_TIDY) --quiet $(srcdir)/$*.c -- -std=c11 -fno-caret-diagnostics $(DEFS) \
		$(AM_CPPFLAGS) $(TIDY_CPPFLAGS)

# Flags that some files have for themselves, and that clang-tidy needs too.
TIDY_CPPFLAGS = -I$(srcdir)/tools/io

TESTS += tests/build/test_layering.sh
EXTRA_DIST += \
	tests/.clang-tidy \
	tests/build/layering.sh \
	tests/build/test_layering.sh \
	tests/support/testing.h \
	tests/support/tsan.supp
