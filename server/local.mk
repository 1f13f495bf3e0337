# The protocol logic, which the simulator runs too.
noinst_LTLIBRARIES += libshard.la
libshard_la_SOURCES = \
	server/archive.h \
	server/arriving.c \
	server/audit.c \
	server/chains.c \
	server/changes.c \
	server/checkpoints.c \
	server/commit.c \
	server/confirming.c \
	server/copying.c \
	server/follow.c \
	server/history.c server/history.h \
	server/kept_keys.c \
	server/parcel.c \
	server/pooling.c \
	server/reading.c \
	server/relay.c \
	server/report.c \
	server/requests.c \
	server/salvage.c \
	server/scans.c \
	server/shard.c server/shard.h \
	server/state.h \
	server/versions.c \
	server/writers.c \
	server/writing.c

bin_PROGRAMS += corf-server
corf_server_SOURCES = \
	server/headroom.c server/headroom.h \
	server/main.c \
	server/memory.c server/memory.h \
	server/orphan.c server/orphan.h \
	server/pager.c server/pager.h \
	server/rescue.c server/rescue.h \
	server/worker.c server/worker.h
corf_server_LDADD = libarchivist.la libcheckpoint_part.la libcheckpoint_folder.la \
	libshard.la libkvstore.la libtier.la libdaemon.la libprograms.la libcommon.la
