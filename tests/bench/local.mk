# Measurements that use the tests' harness. "make check" only builds them.

check_PROGRAMS += tests/bench/crowd tests/bench/crowds tests/bench/stalls tests/bench/storage \
	tests/bench/store tests/bench/tier
stub_trainer = tests/bench/stub_trainer.c tests/bench/stub_trainer.h
tests_bench_crowd_SOURCES = tests/bench/crowd.c $(stub_trainer)
tests_bench_crowds_SOURCES = tests/bench/crowds.c $(stub_trainer)
tests_bench_stalls_SOURCES = tests/bench/stalls.c $(stub_trainer)
tests_bench_storage_LDADD = $(STORAGE_TEST_LIBS) -lm
tests_bench_store_LDADD = libtier.la $(STORE_TEST_LIBS)
tests_bench_tier_LDADD = $(STORAGE_TEST_LIBS) -lm

measurements = measure-crowds measure-stalls measure-storage measure-tier
.PHONY: $(measurements) measure-large
$(measurements): measure-%: all tests/bench/crowd tests/bench/%
	tests/bench/$*
measure-large: all tests/bench/tier
	tests/bench/tier large
