# Tests of one component, in one process.

unit_tests = \
	tests/unit/common/test_dialling \
	tests/unit/common/test_halves \
	tests/unit/common/test_message_auth \
	tests/unit/common/test_options \
	tests/unit/common/test_rescue_plan \
	tests/unit/common/test_shm \
	tests/unit/common/test_table_spec \
	tests/unit/common/test_tcp_frames \
	tests/unit/common/test_window \
	tests/unit/common/test_work_queue \
	\
	tests/unit/kvstore/test_float16 \
	tests/unit/kvstore/test_partitions \
	tests/unit/kvstore/test_row_updater \
	tests/unit/kvstore/test_slab \
	tests/unit/kvstore/test_snapshot \
	tests/unit/kvstore/test_store \
	tests/unit/kvstore/test_store_model \
	tests/unit/kvstore/test_store_no_memory \
	tests/unit/kvstore/test_tier \
	\
	tests/unit/server/test_memory_plan \
	tests/unit/server/test_messages \
	\
	tests/unit/coordinator/test_messages \
	tests/unit/coordinator/test_planner \
	tests/unit/coordinator/test_stored_state \
	\
	tests/unit/communicator/test_driver \
	tests/unit/communicator/test_no_memory \
	\
	tests/unit/tools/test_bad_files \
	tests/unit/tools/test_number \
	tests/unit/tools/test_round_trip \
	tests/unit/tools/test_samples \
	tests/unit/tools/test_text
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)
QUICK_TESTS += $(unit_tests)

message_builder = tests/support/message_builder.c tests/support/message_builder.h

# ---- common ----

COMMON_TEST_LIBS = libcommon.la $(CMOCKA_LIBS)
THREADED_TESTS += tests/unit/common/test_dialling tests/unit/common/test_work_queue

tests_unit_common_test_dialling_LDADD = $(COMMON_TEST_LIBS)
tests_unit_common_test_dialling_LDFLAGS = -Wl,--wrap=getaddrinfo
tests_unit_common_test_halves_LDADD = $(STORE_TEST_LIBS)
tests_unit_common_test_message_auth_LDADD = $(COMMON_TEST_LIBS)
tests_unit_common_test_options_LDADD = libprograms.la $(COMMON_TEST_LIBS)
tests_unit_common_test_rescue_plan_LDADD = libcheckpoint_folder.la $(COMMON_TEST_LIBS)
tests_unit_common_test_shm_LDADD = $(COMMON_TEST_LIBS)
tests_unit_common_test_table_spec_LDADD = $(STORE_TEST_LIBS)
tests_unit_common_test_tcp_frames_LDADD = $(COMMON_TEST_LIBS)
tests_unit_common_test_window_LDADD = $(COMMON_TEST_LIBS)
tests_unit_common_test_work_queue_LDADD = $(COMMON_TEST_LIBS)

# ---- kvstore ----

check_LTLIBRARIES += tests/unit/kvstore/libstores.la
tests_unit_kvstore_libstores_la_SOURCES = \
	tests/unit/kvstore/fake_tier.c tests/unit/kvstore/fake_tier.h \
	tests/unit/kvstore/stores.c tests/unit/kvstore/stores.h
STORE_TEST_LIBS = tests/unit/kvstore/libstores.la libkvstore.la $(COMMON_TEST_LIBS)
THREADED_TESTS += tests/unit/kvstore/test_tier

tests_unit_kvstore_test_float16_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_partitions_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_row_updater_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_slab_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_snapshot_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_store_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_store_model_SOURCES = \
	tests/unit/kvstore/model.c tests/unit/kvstore/model.h tests/unit/kvstore/test_store_model.c
tests_unit_kvstore_test_store_model_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_store_no_memory_LDADD = $(STORE_TEST_LIBS)
tests_unit_kvstore_test_store_no_memory_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc
tests_unit_kvstore_test_tier_LDADD = libtier.la $(STORE_TEST_LIBS)

# ---- server ----

tests_unit_server_test_memory_plan_SOURCES = server/process/memory_guard.c server/process/memory_plan.c \
	tests/unit/server/test_memory_plan.c
tests_unit_server_test_memory_plan_LDADD = libtier.la libcheckpoint_folder.la $(STORE_TEST_LIBS)
tests_unit_server_test_messages_SOURCES = tests/unit/server/test_messages.c $(message_builder)
tests_unit_server_test_messages_LDADD = libshard.la $(STORE_TEST_LIBS)

# ---- coordinator ----

JOB_TEST_LIBS = libjob.la libdaemon.la libprograms.la $(COMMON_TEST_LIBS)

tests_unit_coordinator_test_messages_SOURCES = \
	tests/unit/coordinator/test_messages.c $(message_builder)
tests_unit_coordinator_test_messages_LDADD = $(JOB_TEST_LIBS)
tests_unit_coordinator_test_planner_LDADD = $(JOB_TEST_LIBS)
tests_unit_coordinator_test_stored_state_SOURCES = \
	tests/unit/coordinator/test_stored_state.c coordinator/process/disk.c
tests_unit_coordinator_test_stored_state_LDADD = libprocess_tree.la libcheckpoint_folder.la \
	$(JOB_TEST_LIBS) $(ROCKSDB_LIBS)

# ---- communicator ----

tests_unit_communicator_test_driver_LDADD = libcommunicator.la libkvstore.la $(COMMON_TEST_LIBS)
tests_unit_communicator_test_no_memory_SOURCES = \
	tests/unit/communicator/test_no_memory.c $(failing_allocator)
tests_unit_communicator_test_no_memory_LDADD = $(MINI_CLUSTER_LIBS) $(CMOCKA_LIBS)
tests_unit_communicator_test_no_memory_LDFLAGS = $(FAILING_ALLOCATOR_FLAGS)

# ---- tools ----

check_LTLIBRARIES += tests/unit/tools/libmemory.la
tests_unit_tools_libmemory_la_SOURCES = \
	tests/unit/tools/memory_table.c tests/unit/tools/memory_table.h
FORMAT_TEST_LIBS = tests/unit/tools/libmemory.la libformats.la $(COMMON_TEST_LIBS)

tests_unit_tools_test_bad_files_LDADD = $(FORMAT_TEST_LIBS)
tests_unit_tools_test_bad_files_LDFLAGS = -Wl,--wrap=floats_find_nonfinite
tests_unit_tools_test_number_LDADD = $(FORMAT_TEST_LIBS)
tests_unit_tools_test_round_trip_LDADD = $(FORMAT_TEST_LIBS)
tests_unit_tools_test_samples_LDADD = $(FORMAT_TEST_LIBS)
tests_unit_tools_test_text_LDADD = $(FORMAT_TEST_LIBS)
