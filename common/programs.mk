libcommon_la_SOURCES += common/locate.c common/locate.h
# Through a variable, or automake would leave out its own rule for the object.
locate_object = common/locate.lo
$(locate_object): install-folders

# What the programs share and the library must not have: these print.

noinst_LTLIBRARIES += libprograms.la
libprograms_la_SOURCES = \
	common/option_values.c common/option_values.h \
	common/options.c common/options.h \
	common/printable.c common/printable.h

check_PROGRAMS += tests/common/test_options
TESTS += tests/common/test_options
tests_common_test_options_LDADD = libprograms.la libcommon.la $(CMOCKA_LIBS)
