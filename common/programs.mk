libcommon_la_SOURCES += common/locate.c common/locate.h

# What the programs share and the library must not have: these print.

noinst_LTLIBRARIES += libprograms.la
libprograms_la_SOURCES = \
	common/option_values.c common/option_values.h \
	common/options.c common/options.h \
	common/printable.c common/printable.h

check_PROGRAMS += tests/common/test_options
TESTS += tests/common/test_options
tests_common_test_options_LDADD = libprograms.la libcommon.la $(CMOCKA_LIBS)
