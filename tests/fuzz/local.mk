# Fuzz targets. "make fuzz" builds them with Clang in fuzzing/, and runs each in turn.

FUZZ_TARGETS = $(notdir $(fuzzers))
FUZZ_SECONDS = 600
fuzzers = \
	tests/fuzz/shard tests/fuzz/coordinator tests/fuzz/communicator \
	tests/fuzz/checkpoints tests/fuzz/formats tests/fuzz/launcher tests/fuzz/rings \
	tests/fuzz/seals tests/fuzz/text
EXTRA_PROGRAMS += $(fuzzers)
CLEANFILES += $(fuzzers)
EXTRA_DIST += tests/fuzz/found tests/fuzz/fuzz.h tests/fuzz/run
damage = tests/fuzz/damage.c tests/fuzz/damage.h

# With flags of its own, the simulator's files are compiled under other names.
check_LTLIBRARIES += libminiature.la
libminiature_la_SOURCES = \
	tests/fuzz/daemons.c tests/fuzz/miniature.c tests/fuzz/miniature.h tests/fuzz/plays.c \
	tests/sim/describe.c tests/sim/fabric.c tests/sim/fiber.c tests/sim/world.c
libminiature_la_CPPFLAGS = $(AM_CPPFLAGS)
MINIATURE_LIBS = libminiature.la libjob.la libshard.la libcommunicator.la libkvstore.la libcommon.la

frames_flags = -fsanitize=fuzzer -Wl,--wrap=_Exit
tests_fuzz_shard_SOURCES = tests/fuzz/frames.c $(damage)
tests_fuzz_shard_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_SHARD
tests_fuzz_shard_LDADD = $(MINIATURE_LIBS)
tests_fuzz_shard_LDFLAGS = $(frames_flags)
tests_fuzz_coordinator_SOURCES = tests/fuzz/frames.c $(damage)
tests_fuzz_coordinator_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_COORDINATOR
tests_fuzz_coordinator_LDADD = $(MINIATURE_LIBS)
tests_fuzz_coordinator_LDFLAGS = $(frames_flags)
tests_fuzz_communicator_SOURCES = tests/fuzz/frames.c $(damage)
tests_fuzz_communicator_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_COMMUNICATOR
tests_fuzz_communicator_LDADD = $(MINIATURE_LIBS)
tests_fuzz_communicator_LDFLAGS = $(frames_flags)

tests_fuzz_text_LDADD = libprograms.la libcommon.la
tests_fuzz_text_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_launcher_LDADD = libcommon.la
tests_fuzz_launcher_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_rings_LDADD = libcommon.la
tests_fuzz_rings_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_seals_LDADD = libcommon.la
tests_fuzz_seals_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_formats_LDADD = libformats.la libcommon.la
tests_fuzz_formats_LDFLAGS = -fsanitize=fuzzer -Wl,--wrap=XXH3_64bits,--wrap=XXH3_64bits_withSeed
tests_fuzz_checkpoints_SOURCES = tests/fuzz/checkpoints.c $(damage) \
	kvstore/checkpoint_changes.c kvstore/checkpoint_load.c kvstore/checkpoint_rows.c
tests_fuzz_checkpoints_CPPFLAGS = $(AM_CPPFLAGS)
tests_fuzz_checkpoints_LDADD = libcheckpoint_folder.la libkvstore.la libcommon.la
tests_fuzz_checkpoints_LDFLAGS = -fsanitize=fuzzer

# Unlike GCC, Clang does not define __SANITIZE_ADDRESS__.
.PHONY: fuzz fuzzers
fuzzers: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) $(FUZZ_TARGETS:%=tests/fuzz/%)
fuzzing/Makefile:
	$(MKDIR_P) fuzzing && cd fuzzing && $(abs_srcdir)/configure --quiet --without-cuda CC=clang \
		--with-sanitizer=address CPPFLAGS=-D__SANITIZE_ADDRESS__ \
		CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link -Wno-pass-failed'
fuzz: fuzzing/Makefile
	$(MAKE) $(AM_MAKEFLAGS) -C fuzzing fuzzers FUZZ_TARGETS='$(FUZZ_TARGETS)'
	cd fuzzing && for target in $(FUZZ_TARGETS); do \
		$(abs_srcdir)/tests/fuzz/run $$target $(FUZZ_SECONDS) || exit; done
