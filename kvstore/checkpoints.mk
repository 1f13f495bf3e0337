# The files of checkpoints: libcheckpoint_folder.la needs no RocksDB, libcheckpoint_part.la does.

noinst_LTLIBRARIES += libcheckpoint_folder.la libcheckpoint_part.la
libcheckpoint_folder_la_SOURCES = \
	common/checkpoint_envelope.c common/checkpoint_envelope.h \
	common/checkpoint_files.c common/checkpoint_files.h \
	common/checkpoint_folder.c common/checkpoint_folder.h \
	common/rescue_folder.c common/rescue_folder.h \
	common/rescue_plan.c common/rescue_plan.h \
	common/rocksdb_log.h
libcheckpoint_part_la_SOURCES = \
	kvstore/checkpoint_changes.c kvstore/checkpoint_changes.h \
	kvstore/checkpoint_load.c kvstore/checkpoint_load.h \
	kvstore/checkpoint_part.c kvstore/checkpoint_part.h \
	kvstore/checkpoint_rows.c kvstore/checkpoint_rows.h
libcheckpoint_part_la_LIBADD = $(ROCKSDB_LIBS)

noinst_LTLIBRARIES += libarchivist.la libpublisher.la
libarchivist_la_SOURCES = server/archivist.c server/archivist.h
libpublisher_la_SOURCES = \
	coordinator/publisher.c coordinator/publisher.h \
	coordinator/retention.c coordinator/retention.h
