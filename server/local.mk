# The protocol logic, which the simulator runs too.
noinst_LTLIBRARIES += libshard.la
libshard_la_SOURCES = \
	server/apply/commit.c server/apply/commit.h \
	server/apply/log.c server/apply/log.h \
	server/apply/reduce.c server/apply/reduce.h \
	server/apply/write.c server/apply/write.h \
	server/replication/acks.c server/replication/acks.h \
	server/replication/quota.c server/replication/quota.h \
	server/replication/replicator.c server/replication/replicator.h \
	server/replication/snapshot_sender.c server/replication/snapshot_sender.h \
	server/replication/successors.c server/replication/successors.h \
	server/serve/parking.c server/serve/parking.h \
	server/serve/reads.c server/serve/reads.h \
	server/serve/request.h \
	server/serve/relays.c server/serve/relays.h \
	server/serve/requests.c server/serve/requests.h \
	server/serve/writes.c server/serve/writes.h \
	server/shard.c server/shard.h \
	server/snapshots/checkpointer.c server/snapshots/checkpointer.h \
	server/snapshots/salvage.c server/snapshots/salvage.h \
	server/snapshots/scans.c server/snapshots/scans.h \
	server/snapshots/scrub.c server/snapshots/scrub.h \
	server/state/checkpoint_store.h \
	server/state/context.h \
	server/state/key_cache.c server/state/key_cache.h \
	server/state/payload.c server/state/payload.h \
	server/state/read_leases.c server/state/read_leases.h \
	server/state/replicas.c server/state/replicas.h \
	server/state/state.c server/state/state.h \
	server/state/tables.c server/state/tables.h \
	server/state/write_filter.c server/state/write_filter.h \
	server/state/writers.c server/state/writers.h

bin_PROGRAMS += corf-server
corf_server_SOURCES = \
	server/process/checkpoint_writer.c server/process/checkpoint_writer.h \
	server/process/main.c \
	server/process/memory_guard.c server/process/memory_guard.h \
	server/process/memory_plan.c server/process/memory_plan.h \
	server/process/orphan.c server/process/orphan.h \
	server/process/prefaulter.c server/process/prefaulter.h \
	server/process/worker.c server/process/worker.h
corf_server_LDADD = libcheckpoint_part.la libcheckpoint_folder.la \
	libshard.la libkvstore.la libtier.la libdaemon.la libprograms.la libcommon.la
