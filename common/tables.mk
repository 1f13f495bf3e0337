libcommon_la_SOURCES += \
	common/bags.c common/bags.h \
	common/float_bits.h \
	common/halves.c common/halves.h \
	common/optimizer_spec.c common/optimizer_spec.h \
	common/rows.c common/rows.h \
	common/schedule.c common/schedule.h \
	common/table_describe.c \
	common/table_encode.c \
	common/table_spec.c common/table_spec.h \
	common/vector.c common/vector.h
nodist_libcommon_la_SOURCES += common/table.pb-c.c common/table.pb-c.h
BUILT_SOURCES += common/table.pb-c.c common/table.pb-c.h
CLEANFILES += common/table.pb-c.c common/table.pb-c.h
EXTRA_DIST += common/table.proto
