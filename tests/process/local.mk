# Tests on real processes, over loopback or in network namespaces of their own.

process_tests = \
	tests/process/commands/test_commands \
	tests/process/commands/test_dump \
	tests/process/commands/test_launching \
	tests/process/commands/test_run \
	tests/process/commands/test_watching \
	tests/process/faults/test_churn \
	tests/process/faults/test_daemon_faults \
	tests/process/faults/test_host_faults \
	tests/process/faults/test_moves \
	tests/process/faults/test_no_memory \
	tests/process/faults/test_progress \
	tests/process/faults/test_server_faults \
	tests/process/faults/test_slow_links \
	tests/process/faults/test_trainer_faults \
	tests/process/security/test_hosts \
	tests/process/security/test_limits \
	tests/process/security/test_noise \
	tests/process/security/test_secrets \
	tests/process/security/test_users \
	tests/process/storage/test_checkpoint_faults \
	tests/process/storage/test_checkpoints \
	tests/process/storage/test_disk_faults \
	tests/process/storage/test_endings \
	tests/process/storage/test_folder_faults \
	tests/process/storage/test_resume \
	tests/process/training/test_allocations \
	tests/process/training/test_bytes \
	tests/process/training/test_calls \
	tests/process/training/test_collectives \
	tests/process/training/test_many_tables \
	tests/process/training/test_start \
	tests/process/training/test_threads
check_PROGRAMS += $(process_tests)
TESTS += $(process_tests)
QUICK_TESTS += tests/process/training/test_calls tests/process/storage/test_checkpoints

# The others would show ThreadSanitizer nothing that these do not.
THREADED_TESTS += $(addprefix tests/process/,commands/test_watching faults/test_churn \
	faults/test_moves faults/test_progress security/test_noise storage/test_checkpoint_faults \
	storage/test_checkpoints storage/test_endings training/test_bytes training/test_calls \
	training/test_collectives training/test_threads)

# The first mostly waits for its link. The second's cap on memory holds only without a sanitizer.
LONG_TESTS += tests/process/faults/test_slow_links tests/process/security/test_limits

# These measure memory, which a sanitizer blurs.
UNSANITIZED_TESTS = tests/process/faults/test_churn tests/process/training/test_allocations

# ---- commands ----

tests_process_commands_test_dump_LDADD = libcorf-io.la $(HARNESS_LIBS)
tests_process_commands_test_watching_LDADD = libhttp.la libjob.la libdaemon.la $(HARNESS_LIBS)

# ---- faults ----

tests_process_faults_test_no_memory_SOURCES = \
	tests/process/faults/test_no_memory.c $(failing_allocator)
tests_process_faults_test_no_memory_LDADD = libharness.la libprocess_tree.la libreport.la libprograms.la \
	libcommunicator.la libkvstore.la libcommon.la $(CMOCKA_LIBS)
tests_process_faults_test_no_memory_LDFLAGS = $(FAILING_ALLOCATOR_FLAGS)

.PHONY: fail-allocations measure-slow-links
fail-allocations: all tests/unit/communicator/test_no_memory tests/process/faults/test_no_memory
	CORF_TEST_STRIDE=1 tests/unit/communicator/test_no_memory
	CORF_TEST_STRIDE=1 tests/process/faults/test_no_memory
measure-slow-links: all tests/process/faults/test_slow_links
	$(AM_TESTS_ENVIRONMENT) CORF_TEST_LARGE=1 tests/process/faults/test_slow_links

# ---- security ----

tests_process_security_test_users_LDFLAGS = -Wl,--wrap=socket

# ---- storage ----

check_LTLIBRARIES += tests/process/storage/libjobs.la tests/process/storage/faulty_disk.la
tests_process_storage_libjobs_la_SOURCES = tests/process/storage/jobs.c tests/process/storage/jobs.h
tests_process_storage_faulty_disk_la_SOURCES = tests/process/storage/faulty_disk.c
# Without an -rpath, libtool would make no shared library of one that is not installed.
tests_process_storage_faulty_disk_la_LDFLAGS = -module -avoid-version -shared -rpath '$(abs_builddir)'
STORAGE_TEST_LIBS = tests/process/storage/libjobs.la $(HARNESS_LIBS)

tests_process_storage_test_checkpoints_LDADD = $(STORAGE_TEST_LIBS)
tests_process_storage_test_disk_faults_LDADD = $(STORAGE_TEST_LIBS)
tests_process_storage_test_endings_LDADD = $(STORAGE_TEST_LIBS)
tests_process_storage_test_folder_faults_LDADD = $(STORAGE_TEST_LIBS)
tests_process_storage_test_resume_LDADD = libcheckpoint_folder.la $(STORAGE_TEST_LIBS)

# ---- training ----

# The counter of allocations is linked into the test, and preloaded into its server.
check_LTLIBRARIES += tests/support/allocations.la
tests_support_allocations_la_SOURCES = tests/support/allocations.c tests/support/allocations.h
tests_support_allocations_la_CPPFLAGS = $(AM_CPPFLAGS)
tests_support_allocations_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)
tests_process_training_test_allocations_SOURCES = tests/process/training/test_allocations.c \
	tests/support/allocations.c
EXTRA_tests_process_training_test_allocations_DEPENDENCIES = tests/support/allocations.la

# ---- examples ----

# The program in the C guide is its first block of C.
check_PROGRAMS += tests/process/examples/guide
nodist_tests_process_examples_guide_SOURCES = tests/process/examples/guide.c
tests_process_examples_guide_LDADD = libcorf.la
tests_process_examples_guide_LDFLAGS = -no-install
CLEANFILES += tests/process/examples/guide.c

tests/process/examples/guide.c: docs/c-api.md
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed -n '/^```c$$/,/^```$$/{/^```$$/q;/^```/!p;}' $< >$@

example_tests = \
	tests/process/examples/test_files.py \
	tests/process/examples/test_guide.py \
	tests/process/examples/test_real_data.py \
	tests/process/examples/test_restarts.py \
	tests/process/examples/test_training.py
TESTS += $(example_tests)
LONG_TESTS += tests/process/examples/test_real_data.py tests/process/examples/test_restarts.py
EXTRA_DIST += $(example_tests) tests/process/examples/bench_modes.py tests/process/examples/jobs.py
