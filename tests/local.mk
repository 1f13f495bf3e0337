# What all tests share, and the tests of the build itself.

# Tests find the programs in $CORF_PROGRAM_DIR, and their samples under $CORF_SOURCE_DIR.
AM_TESTS_ENVIRONMENT = \
	export CORF_PROGRAM_DIR='$(abs_builddir)' CORF_SOURCE_DIR='$(abs_srcdir)'; \
	export CORF_TEST_DATA="$${CORF_TEST_DATA:-$(abs_srcdir)/../shared/data}"; \
	export UBSAN_OPTIONS="print_stacktrace=1:$$UBSAN_OPTIONS"; \
	export TSAN_OPTIONS="suppressions=$(abs_srcdir)/tests/support/tsan.supp:atexit_sleep_ms=0:$$TSAN_OPTIONS";

LOG_COMPILER = $(srcdir)/tests/support/bounded.sh

.PHONY: check-sanitized check-threaded check-unsanitized tidy
check-unsanitized: all tests/support/trainer
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS TESTS='$(UNSANITIZED_TESTS) $(LONG_TESTS)' check_PROGRAMS=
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
		$(AM_CPPFLAGS) $(TIDY_CPPFLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)

# Flags that some files have for themselves, and that clang-tidy needs too.
TIDY_CPPFLAGS = -I$(srcdir)/tools/io

# ---- The build ----

TESTS += tests/build/test_exports.sh tests/build/test_layering.sh tests/build/test_prefix.sh
EXTRA_DIST += \
	tests/.clang-tidy \
	tests/build/installed.c \
	tests/build/installed.sh \
	tests/build/layering.sh \
	tests/build/test_exports.sh \
	tests/build/test_layering.sh \
	tests/build/test_prefix.sh \
	tests/support/bounded.sh \
	tests/support/testing.h \
	tests/support/tsan.supp

installcheck-local:
	CC='$(CC) $(CFLAGS)' $(srcdir)/tests/build/installed.sh '$(bindir)' '$(libdir)'

# ---- Shared memory ----

check_PROGRAMS += tests/common/test_shm
TESTS += tests/common/test_shm
tests_common_test_shm_LDADD = libcommon.la $(CMOCKA_LIBS)

# ---- The sending window ----

check_PROGRAMS += tests/common/test_window
TESTS += tests/common/test_window
tests_common_test_window_LDADD = libcommon.la $(CMOCKA_LIBS)

# ---- The coordinator's plan ----

check_PROGRAMS += tests/unit/test_planner
TESTS += tests/unit/test_planner
tests_unit_test_planner_LDADD = libjob.la libdaemon.la libprograms.la libcommon.la $(CMOCKA_LIBS)

# ---- A rescue's plan ----

check_PROGRAMS += tests/unit/test_rescue_plan
TESTS += tests/unit/test_rescue_plan
tests_unit_test_rescue_plan_LDADD = libcheckpoint_folder.la libcommon.la $(CMOCKA_LIBS)

# ---- Real processes ----

check_LTLIBRARIES += libharness.la
libharness_la_SOURCES = \
	tests/support/checks.c tests/support/checks.h \
	tests/support/cluster.c tests/support/cluster.h \
	tests/support/copies.c tests/support/copies.h \
	tests/support/counting.c tests/support/counting.h \
	tests/support/hosts.c tests/support/hosts.h \
	tests/support/load.c tests/support/load.h \
	tests/support/process.c tests/support/process.h \
	tests/support/wiretap.c tests/support/wiretap.h
HARNESS_LIBS = libharness.la libfamily.la libreport.la libprograms.la libcommon.la libcorf.la \
	$(CMOCKA_LIBS)

check_PROGRAMS += tests/support/trainer
tests_support_trainer_LDADD = $(HARNESS_LIBS)
tests_support_trainer_LDFLAGS = -no-install

PROCESS_TESTS = \
	tests/process/test_trainer_faults \
	tests/process/test_daemon_faults \
	tests/process/test_progress \
	tests/process/test_threads \
	tests/process/test_noise \
	tests/process/test_server_faults \
	tests/process/test_moves \
	tests/process/test_checkpoint_faults \
	tests/process/test_host_faults \
	tests/process/test_run \
	tests/process/test_churn \
	tests/process/test_start \
	tests/process/test_collectives \
	tests/process/test_commands \
	tests/process/test_launching \
	tests/process/test_bytes \
	tests/process/test_watching \
	tests/process/test_calls
tests_process_test_trainer_faults_LDADD = $(HARNESS_LIBS)
tests_process_test_daemon_faults_LDADD = $(HARNESS_LIBS)
tests_process_test_progress_LDADD = $(HARNESS_LIBS)
tests_process_test_threads_LDADD = $(HARNESS_LIBS)
tests_process_test_noise_LDADD = $(HARNESS_LIBS)
tests_process_test_server_faults_LDADD = $(HARNESS_LIBS)
tests_process_test_moves_LDADD = $(HARNESS_LIBS)
tests_process_test_checkpoint_faults_LDADD = $(HARNESS_LIBS)
tests_process_test_host_faults_LDADD = $(HARNESS_LIBS)
tests_process_test_run_LDADD = $(HARNESS_LIBS)
tests_process_test_churn_LDADD = $(HARNESS_LIBS)
tests_process_test_start_LDADD = $(HARNESS_LIBS)
tests_process_test_collectives_LDADD = $(HARNESS_LIBS)
tests_process_test_commands_LDADD = $(HARNESS_LIBS)
tests_process_test_launching_LDADD = $(HARNESS_LIBS)
tests_process_test_bytes_LDADD = $(HARNESS_LIBS)
tests_process_test_watching_LDADD = libhttp.la libjob.la libdaemon.la $(HARNESS_LIBS)
tests_process_test_calls_LDADD = $(HARNESS_LIBS)

check_PROGRAMS += $(PROCESS_TESTS)
TESTS += $(PROCESS_TESTS)

# But for those that would show ThreadSanitizer nothing that the rest do not.
THREADED_TESTS += $(filter-out %/test_commands %/test_host_faults %/test_run %/test_start \
	%/test_launching %/test_daemon_faults %/test_server_faults %/test_trainer_faults,$(PROCESS_TESTS))

# It mostly waits for the link, and a sanitizer would add little.
check_PROGRAMS += tests/process/test_slow_links
TESTS += tests/process/test_slow_links
LONG_TESTS += tests/process/test_slow_links
tests_process_test_slow_links_LDADD = $(HARNESS_LIBS)

.PHONY: measure-slow-links
measure-slow-links: all tests/process/test_slow_links
	$(AM_TESTS_ENVIRONMENT) CORF_TEST_LARGE=1 tests/process/test_slow_links

# These measure memory, which a sanitizer blurs.
UNSANITIZED_TESTS = tests/process/test_churn tests/process/test_allocations

# The counter is linked into the test, and preloaded into its server.
check_PROGRAMS += tests/process/test_allocations
TESTS += tests/process/test_allocations
check_LTLIBRARIES += tests/support/allocations.la
tests_support_allocations_la_SOURCES = tests/support/allocations.c tests/support/allocations.h
tests_support_allocations_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_support_allocations_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)
tests_process_test_allocations_SOURCES = tests/process/test_allocations.c \
	tests/support/allocations.c
tests_process_test_allocations_LDADD = $(HARNESS_LIBS)
EXTRA_tests_process_test_allocations_DEPENDENCIES = tests/support/allocations.la
