# Secrets, limits, and what strangers or a lack of memory can do.

check_PROGRAMS += tests/trust/test_seals
TESTS += tests/trust/test_seals
tests_trust_test_seals_LDADD = libcommon.la $(CMOCKA_LIBS)

TRUST_TESTS = tests/trust/test_secrets
check_PROGRAMS += $(TRUST_TESTS)
TESTS += $(TRUST_TESTS)
SLOW_TESTS += $(TRUST_TESTS)

tests_trust_test_secrets_SOURCES = tests/trust/test_secrets.c tests/trust/wiretap.c tests/trust/wiretap.h
tests_trust_test_secrets_LDADD = $(HARNESS_LIBS)
