# Fuzz targets. "make fuzz" builds them with Clang in fuzzing/, and runs each in turn.

FUZZ_TARGETS = $(notdir $(fuzzers))
FUZZ_SECONDS = 600
fuzzers = $(replayed) \
	tests/fuzz/formats tests/fuzz/http tests/fuzz/launcher tests/fuzz/rings \
	tests/fuzz/message_auth tests/fuzz/text
EXTRA_PROGRAMS += $(fuzzers)
CLEANFILES += $(fuzzers)
EXTRA_DIST += tests/fuzz/found tests/fuzz/run

# The targets that have inputs in found/. "make check" builds them without libFuzzer, so that the
# linker takes main() from replay.c.
replayed = \
	tests/fuzz/checkpoints tests/fuzz/commands tests/fuzz/communicator tests/fuzz/coordinator \
	tests/fuzz/admission tests/fuzz/pages tests/fuzz/shard
check_PROGRAMS += $(replayed)
TESTS += $(replayed)

check_LTLIBRARIES += libfuzz.la
libfuzz_la_SOURCES = tests/fuzz/mutation.c tests/fuzz/mutation.h tests/fuzz/fuzz.h tests/fuzz/replay.c

# With flags of its own, the simulator's files are compiled under other names.
check_LTLIBRARIES += libmini_cluster.la
libmini_cluster_la_SOURCES = \
	tests/fuzz/daemons.c tests/fuzz/mini_cluster.c tests/fuzz/mini_cluster.h tests/fuzz/scenarios.c \
	tests/sim/describe.c tests/sim/fabric.c tests/sim/fiber.c tests/sim/sim_driver.c \
	tests/sim/world.c
libmini_cluster_la_CPPFLAGS = $(AM_CPPFLAGS)
MINI_CLUSTER_LIBS = libmini_cluster.la libjob.la libshard.la libcommunicator.la libkvstore.la libcommon.la

frames_flags = $(FUZZ_ENGINE) -Wl,--wrap=_Exit,--wrap=slice_allocate
tests_fuzz_shard_SOURCES = tests/fuzz/frames.c
tests_fuzz_shard_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_SHARD
tests_fuzz_shard_LDADD = libfuzz.la $(MINI_CLUSTER_LIBS)
tests_fuzz_shard_LDFLAGS = $(frames_flags)
tests_fuzz_coordinator_SOURCES = tests/fuzz/frames.c
tests_fuzz_coordinator_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_COORDINATOR
tests_fuzz_coordinator_LDADD = libfuzz.la $(MINI_CLUSTER_LIBS)
tests_fuzz_coordinator_LDFLAGS = $(frames_flags)
tests_fuzz_communicator_SOURCES = tests/fuzz/frames.c
tests_fuzz_communicator_CPPFLAGS = $(AM_CPPFLAGS) -DVICTIM=TO_COMMUNICATOR
tests_fuzz_communicator_LDADD = libfuzz.la $(MINI_CLUSTER_LIBS)
tests_fuzz_communicator_LDFLAGS = $(frames_flags)

tests_fuzz_checkpoints_LDADD = libfuzz.la libcheckpoint_part.la libcheckpoint_folder.la \
	libkvstore.la libcommon.la
tests_fuzz_checkpoints_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_commands_SOURCES = tests/fuzz/commands.c tools/cli/table_flags.c
tests_fuzz_commands_LDADD = libfuzz.la libreport.la libformats.la libprograms.la \
	libcommunicator.la libkvstore.la libcommon.la
tests_fuzz_commands_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_formats_LDADD = libfuzz.la libformats.la libcommon.la
tests_fuzz_formats_LDFLAGS = $(FUZZ_ENGINE) \
	-Wl,--wrap=file_read_at,--wrap=XXH3_64bits,--wrap=XXH3_64bits_withSeed
tests_fuzz_admission_LDADD = libfuzz.la libcommon.la
tests_fuzz_admission_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_http_LDADD = libfuzz.la libhttp.la libdaemon.la libprograms.la libcommon.la
tests_fuzz_http_LDFLAGS = $(FUZZ_ENGINE) -Wl,--wrap=MHD_start_daemon,--wrap=endpoint_is_loopback
tests_fuzz_launcher_LDADD = libfuzz.la libcommon.la
tests_fuzz_launcher_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_pages_SOURCES = tests/fuzz/pages.c tests/unit/kvstore/fake_tier.c
tests_fuzz_pages_CPPFLAGS = $(AM_CPPFLAGS)
tests_fuzz_pages_LDADD = libfuzz.la libkvstore.la libcommon.la
tests_fuzz_pages_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_rings_LDADD = libfuzz.la libcommon.la
tests_fuzz_rings_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_message_auth_LDADD = libfuzz.la libcommon.la
tests_fuzz_message_auth_LDFLAGS = $(FUZZ_ENGINE)
tests_fuzz_text_LDADD = libfuzz.la libcheckpoint_folder.la libprograms.la libcommon.la
tests_fuzz_text_LDFLAGS = $(FUZZ_ENGINE) -Wl,--wrap=files_read

# Unlike GCC, Clang does not define __SANITIZE_ADDRESS__.
.PHONY: fuzz fuzzers
fuzzers: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) FUZZ_ENGINE=-fsanitize=fuzzer $(FUZZ_TARGETS:%=tests/fuzz/%)
fuzzing/Makefile:
	$(MKDIR_P) fuzzing && cd fuzzing && $(abs_srcdir)/configure --quiet --without-cuda CC=clang \
		--with-sanitizer=address CPPFLAGS=-D__SANITIZE_ADDRESS__ \
		CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link -Wno-pass-failed'
fuzz: fuzzing/Makefile
	$(MAKE) $(AM_MAKEFLAGS) -C fuzzing fuzzers FUZZ_TARGETS='$(FUZZ_TARGETS)'
	cd fuzzing && for target in $(FUZZ_TARGETS); do \
		$(abs_srcdir)/tests/fuzz/run $$target $(FUZZ_SECONDS) || exit; done
