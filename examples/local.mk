# Trainers to copy from. They use <corf.h> and zlib, and nothing else of this tree.

example_sources = \
	examples/flags.c examples/flags.h \
	examples/support.c examples/support.h \
	examples/text.c examples/text.h \
	examples/trainer.c examples/trainer.h

noinst_PROGRAMS += examples/ctr examples/mf examples/peers

examples_ctr_SOURCES = $(example_sources) \
	examples/clicks.c examples/clicks.h \
	examples/ctr.c \
	examples/metrics.c examples/metrics.h \
	examples/network.c examples/network.h
examples_ctr_LDADD = libcorf.la $(ZLIB_LIBS) -lm
examples_ctr_LDFLAGS = -no-install

examples_mf_SOURCES = $(example_sources) \
	examples/mf.c \
	examples/ratings.c examples/ratings.h
examples_mf_LDADD = $(examples_ctr_LDADD)
examples_mf_LDFLAGS = -no-install

examples_peers_SOURCES = examples/peers.c examples/support.c examples/support.h
examples_peers_LDADD = libcorf.la -lm
examples_peers_LDFLAGS = -no-install

# The program in the C guide is its first block of C.
check_PROGRAMS += tests/examples/guide
nodist_tests_examples_guide_SOURCES = tests/examples/guide.c
tests_examples_guide_LDADD = libcorf.la
tests_examples_guide_LDFLAGS = -no-install
CLEANFILES += tests/examples/guide.c
EXTRA_DIST += docs/c-api.md docs/examples.md docs/modes.md

tests/examples/guide.c: docs/c-api.md
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed -n '/^```c$$/,/^```$$/{/^```$$/q;/^```/!p;}' $< >$@

example_tests = \
	tests/examples/test_files.py \
	tests/examples/test_guide.py \
	tests/examples/test_real_data.py \
	tests/examples/test_restarts.py \
	tests/examples/test_training.py
TESTS += $(example_tests)
LONG_TESTS += tests/examples/test_real_data.py tests/examples/test_restarts.py
EXTRA_DIST += $(example_tests) tests/examples/bench_modes.py tests/examples/jobs.py
