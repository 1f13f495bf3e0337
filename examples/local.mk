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
