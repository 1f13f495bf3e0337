noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/base.h \
	common/clock.c common/clock.h \
	common/error.c common/error.h \
	common/hash.h
nodist_libcommon_la_SOURCES =
libcommon_la_LIBADD = $(ZMQ_LIBS) $(PROTOBUF_C_LIBS) $(XXHASH_LIBS) -lm
