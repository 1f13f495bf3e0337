noinst_LTLIBRARIES += libkvstore.la
libkvstore_la_SOURCES = \
	kvstore/admission.c kvstore/admission.h \
	kvstore/backlog.c kvstore/backlog.h \
	kvstore/budget.c kvstore/budget.h \
	kvstore/courier.c kvstore/courier.h \
	kvstore/eviction.c kvstore/eviction.h \
	kvstore/fetch.c \
	kvstore/forget.c \
	kvstore/index.c kvstore/index.h \
	kvstore/initializer.c kvstore/initializer.h \
	kvstore/load.c \
	kvstore/optimizers/adagrad.c \
	kvstore/optimizers/adam.c \
	kvstore/optimizers/ftrl.c \
	kvstore/optimizers/optimizer.h \
	kvstore/optimizers/paddle_adagrad.c \
	kvstore/optimizers/rowwise_adagrad.c \
	kvstore/optimizers/sgd.c \
	kvstore/optimizers/sum.c \
	kvstore/piece.h \
	kvstore/recall.c kvstore/recall.h \
	kvstore/rule.c kvstore/rule.h \
	kvstore/sightings.c kvstore/sightings.h \
	kvstore/slab.c kvstore/slab.h \
	kvstore/snapshot.c kvstore/snapshot.h \
	kvstore/spill.c kvstore/spill.h \
	kvstore/store.c kvstore/store.h \
	kvstore/table.c kvstore/table.h \
	kvstore/tier.h \
	kvstore/view.c kvstore/view.h \
	kvstore/walk.c kvstore/walk.h \
	kvstore/write.c kvstore/write.h

noinst_LTLIBRARIES += libtier.la
libtier_la_SOURCES = kvstore/rocksdb_rows.h kvstore/tier_rocksdb.c kvstore/tier_rocksdb.h
libtier_la_LIBADD = $(ROCKSDB_LIBS)

check_LTLIBRARIES += tests/unit/libstores.la
tests_unit_libstores_la_SOURCES = tests/unit/fake_tier.c tests/unit/stores.c tests/unit/stores.h
STORE_TEST_LIBS = tests/unit/libstores.la libkvstore.la libcommon.la $(CMOCKA_LIBS)

STORE_TESTS = \
	tests/unit/test_memory_plan \
	tests/unit/test_partitions \
	tests/unit/test_halves \
	tests/unit/test_rule \
	tests/unit/test_snapshot \
	tests/unit/test_store \
	tests/unit/test_store_model \
	tests/unit/test_store_no_memory \
	tests/unit/test_table_spec \
	tests/unit/test_tier
check_PROGRAMS += $(STORE_TESTS) tests/unit/bench_store
TESTS += $(STORE_TESTS)
THREADED_TESTS += tests/unit/test_tier

tests_unit_bench_store_LDADD = libtier.la $(STORE_TEST_LIBS)
tests_unit_test_memory_plan_SOURCES = server/headroom.c server/memory.c \
	tests/unit/test_memory_plan.c
tests_unit_test_memory_plan_LDADD = libtier.la libcheckpoint_folder.la $(STORE_TEST_LIBS)
tests_unit_test_partitions_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_halves_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_rule_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_snapshot_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_store_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_store_model_SOURCES = \
	tests/unit/model.c tests/unit/model.h tests/unit/test_store_model.c
tests_unit_test_store_model_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_store_no_memory_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_store_no_memory_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc
tests_unit_test_table_spec_LDADD = $(STORE_TEST_LIBS)
tests_unit_test_tier_LDADD = libtier.la $(STORE_TEST_LIBS)

EXTRA_DIST += docs/tables.md
