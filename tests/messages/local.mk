# ---- Malformed messages, given straight to the protocol logic ----

message_tests = tests/messages/test_coordinator tests/messages/test_shard
check_PROGRAMS += $(message_tests)
TESTS += $(message_tests)
post = tests/messages/post.c tests/messages/post.h
tests_messages_test_coordinator_SOURCES = tests/messages/test_coordinator.c $(post)
tests_messages_test_coordinator_LDADD = libjob.la libdaemon.la libcommon.la $(CMOCKA_LIBS)
tests_messages_test_shard_SOURCES = tests/messages/test_shard.c $(post)
tests_messages_test_shard_LDADD = libshard.la $(STORE_TEST_LIBS)
