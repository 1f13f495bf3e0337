# ---- Measurements and soaks; "make check" only builds them ----

check_PROGRAMS += tests/core/crowd tests/core/measure_crowds tests/core/measure_stalls \
	tests/core/soak
light_trainer = tests/core/light.c tests/core/light.h
tests_core_crowd_SOURCES = tests/core/crowd.c $(light_trainer)
tests_core_crowd_LDADD = $(HARNESS_LIBS)
tests_core_measure_crowds_SOURCES = tests/core/measure_crowds.c $(light_trainer)
tests_core_measure_crowds_LDADD = $(HARNESS_LIBS)
tests_core_measure_stalls_SOURCES = tests/core/measure_stalls.c $(light_trainer)
tests_core_measure_stalls_LDADD = $(HARNESS_LIBS)
tests_core_soak_LDADD = $(HARNESS_LIBS)

.PHONY: measure-crowds measure-stalls soak-kills soak-overload
measure-crowds measure-stalls: measure-%: all tests/core/crowd tests/core/measure_%
	tests/core/measure_$*
soak-kills soak-overload: soak-%: all tests/core/soak tests/support/trainer
	tests/core/soak '*$**'
