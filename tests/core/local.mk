check_PROGRAMS += tests/core/test_stored_state
TESTS += tests/core/test_stored_state
tests_core_test_stored_state_SOURCES = tests/core/test_stored_state.c coordinator/disk.c
tests_core_test_stored_state_LDADD = libjob.la libfamily.la libdaemon.la libprograms.la \
	libcheckpoint_folder.la libcommon.la $(ROCKSDB_LIBS) $(CMOCKA_LIBS)
EXTRA_DIST += tests/samples/coordinator-1.tar.gz

check_PROGRAMS += tests/core/test_driver
TESTS += tests/core/test_driver
tests_core_test_driver_LDADD = libcommunicator.la libkvstore.la libcommon.la $(CMOCKA_LIBS)

# ---- Measurements and soaks; "make check" only builds them ----

check_PROGRAMS += tests/core/crowd tests/core/measure_crowds tests/core/measure_stalls \
	tests/core/soak tests/core/soak_servers
light_trainer = tests/core/light.c tests/core/light.h
tests_core_crowd_SOURCES = tests/core/crowd.c $(light_trainer)
tests_core_crowd_LDADD = $(HARNESS_LIBS)
tests_core_measure_crowds_SOURCES = tests/core/measure_crowds.c $(light_trainer)
tests_core_measure_crowds_LDADD = $(HARNESS_LIBS)
tests_core_measure_stalls_SOURCES = tests/core/measure_stalls.c $(light_trainer)
tests_core_measure_stalls_LDADD = $(HARNESS_LIBS)
tests_core_soak_LDADD = $(HARNESS_LIBS)
tests_core_soak_servers_LDADD = $(HARNESS_LIBS)
EXTRA_DIST += tests/core/setting.h

.PHONY: measure-crowds measure-stalls soak-kills soak-overload soak-servers
measure-crowds measure-stalls: measure-%: all tests/core/crowd tests/core/measure_%
	tests/core/measure_$*
soak-kills soak-overload: soak-%: all tests/core/soak tests/support/trainer
	tests/core/soak '*$**'
soak-servers: all tests/core/soak_servers tests/support/trainer
	tests/core/soak_servers
