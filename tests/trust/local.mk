# Secrets, limits, and what strangers or a lack of memory can do.

check_PROGRAMS += tests/trust/test_seals
TESTS += tests/trust/test_seals
tests_trust_test_seals_LDADD = libcommon.la $(CMOCKA_LIBS)

check_PROGRAMS += tests/trust/test_dialling
TESTS += tests/trust/test_dialling
THREADED_TESTS += tests/trust/test_dialling
tests_trust_test_dialling_LDADD = libcommon.la $(CMOCKA_LIBS)
tests_trust_test_dialling_LDFLAGS = -Wl,--wrap=getaddrinfo

TRUST_TESTS = \
	tests/trust/test_hosts tests/trust/test_limits tests/trust/test_no_memory_live \
	tests/trust/test_secrets tests/trust/test_users
check_PROGRAMS += $(TRUST_TESTS)
TESTS += $(TRUST_TESTS)

# Its cap on memory holds only without a sanitizer.
LONG_TESTS += tests/trust/test_limits

tests_trust_test_hosts_LDADD = $(HARNESS_LIBS)
tests_trust_test_limits_LDADD = $(HARNESS_LIBS)
tests_trust_test_secrets_LDADD = $(HARNESS_LIBS)
tests_trust_test_users_LDADD = $(HARNESS_LIBS)
tests_trust_test_users_LDFLAGS = -Wl,--wrap=socket

scarcity = tests/trust/scarcity.c tests/trust/scarcity.h
SCARCITY_FLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=posix_memalign \
	-Wl,--wrap=realloc,--wrap=reallocarray,--wrap=strdup,--wrap=free,--wrap=mmap

check_PROGRAMS += tests/trust/test_no_memory
TESTS += tests/trust/test_no_memory
tests_trust_test_no_memory_SOURCES = tests/trust/test_no_memory.c $(scarcity)
tests_trust_test_no_memory_LDADD = $(MINIATURE_LIBS) $(CMOCKA_LIBS)
tests_trust_test_no_memory_LDFLAGS = $(SCARCITY_FLAGS)
tests_trust_test_no_memory_live_SOURCES = tests/trust/test_no_memory_live.c $(scarcity)
tests_trust_test_no_memory_live_LDADD = libharness.la libfamily.la libreport.la libprograms.la \
	libcommunicator.la libkvstore.la libcommon.la $(CMOCKA_LIBS)
tests_trust_test_no_memory_live_LDFLAGS = $(SCARCITY_FLAGS)

.PHONY: fail-allocations
fail-allocations: all tests/trust/test_no_memory tests/trust/test_no_memory_live
	CORF_TEST_STRIDE=1 tests/trust/test_no_memory
	CORF_TEST_STRIDE=1 tests/trust/test_no_memory_live
