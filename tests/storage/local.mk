# Checkpoints and the disk tier, on real processes.

check_LTLIBRARIES += tests/storage/libjobs.la tests/storage/faulty_disk.la
tests_storage_libjobs_la_SOURCES = tests/storage/jobs.c tests/storage/jobs.h
tests_storage_faulty_disk_la_SOURCES = tests/storage/faulty_disk.c
# Without an -rpath, libtool would make no shared library of one that is not installed.
tests_storage_faulty_disk_la_LDFLAGS = -module -avoid-version -shared -rpath '$(abs_builddir)'

storage_tests = tests/storage/test_checkpoints tests/storage/test_disk_faults \
	tests/storage/test_endings tests/storage/test_folder_faults tests/storage/test_resume
check_PROGRAMS += $(storage_tests) tests/storage/measure
TESTS += $(storage_tests)
THREADED_TESTS += tests/storage/test_checkpoints tests/storage/test_endings
tests_storage_test_checkpoints_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS)
tests_storage_test_disk_faults_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS)
tests_storage_test_endings_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS)
tests_storage_test_folder_faults_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS)
tests_storage_test_resume_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS)
tests_storage_measure_LDADD = tests/storage/libjobs.la $(HARNESS_LIBS) -lm

.PHONY: measure-storage
measure-storage: all tests/storage/measure
	tests/storage/measure

EXTRA_DIST += docs/storage.md tests/samples/checkpoints-1
