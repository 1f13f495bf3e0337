# All but the real driver is also run by the simulator.
noinst_LTLIBRARIES += libcommunicator.la
libcommunicator_la_SOURCES = \
	communicator/core/control.c communicator/core/control.h \
	communicator/core/core.c communicator/core/core.h \
	communicator/core/driver.h \
	communicator/core/elements.c communicator/core/elements.h \
	communicator/core/failures.c communicator/core/failures.h \
	communicator/core/lock.h \
	communicator/core/progress.c communicator/core/progress.h \
	communicator/core/step_state.h \
	communicator/core/waiter.c communicator/core/waiter.h \
	communicator/setup/listening.c communicator/setup/listening.h \
	communicator/setup/local_cluster.c communicator/setup/local_cluster.h \
	communicator/setup/options.c communicator/setup/options.h \
	communicator/rpc/bag_read.c communicator/rpc/bag_read.h \
	communicator/rpc/bundle.c communicator/rpc/bundle.h \
	communicator/rpc/correction.c communicator/rpc/correction.h \
	communicator/rpc/encoding.c communicator/rpc/encoding.h \
	communicator/rpc/key_cache.c communicator/rpc/key_cache.h \
	communicator/rpc/link.c communicator/rpc/link.h \
	communicator/rpc/mirror.c communicator/rpc/mirror.h \
	communicator/rpc/operation.c communicator/rpc/operation.h \
	communicator/rpc/plan.c communicator/rpc/plan.h \
	communicator/rpc/read.c communicator/rpc/read.h \
	communicator/rpc/relay.c communicator/rpc/relay.h \
	communicator/rpc/router.c communicator/rpc/router.h \
	communicator/rpc/rpc.c communicator/rpc/rpc.h \
	communicator/rpc/write.c communicator/rpc/write.h \
	communicator/tables/local_rows.c communicator/tables/local_rows.h \
	communicator/tables/look_ahead.c communicator/tables/look_ahead.h \
	communicator/tables/row_cache.c communicator/tables/row_cache.h \
	communicator/tables/table.c communicator/tables/table.h \
	communicator/tables/write_queue.c communicator/tables/write_queue.h \
	communicator/modes/async.c \
	communicator/modes/geo.c \
	communicator/modes/half_async.c \
	communicator/modes/mode.h \
	communicator/modes/sync.c \
	communicator/peers/directory.c communicator/peers/directory.h \
	communicator/peers/message.c communicator/peers/message.h \
	communicator/peers/peers.c communicator/peers/peers.h \
	communicator/peers/stream.c communicator/peers/stream.h \
	communicator/training/batches.c communicator/training/batches.h \
	communicator/training/leases.c communicator/training/leases.h \
	communicator/training/loop_channel.c communicator/training/loop_channel.h \
	communicator/training/slots.c communicator/training/slots.h \
	communicator/training/steps.c communicator/training/steps.h \
	communicator/training/thread_barrier.c communicator/training/thread_barrier.h \
	communicator/training/training.c communicator/training/training.h \
	communicator/access/assign.c communicator/access/assign.h \
	communicator/access/named_table.c communicator/access/named_table.h \
	communicator/access/handle.c communicator/access/handle.h \
	communicator/access/lookup.c communicator/access/lookup.h \
	communicator/access/prefetch.c communicator/access/prefetch.h \
	communicator/access/pull.c communicator/access/pull.h \
	communicator/access/push.c communicator/access/push.h \
	communicator/access/scan.c communicator/access/scan.h \
	communicator/access/write_input.c communicator/access/write_input.h \
	communicator/collectives/collective.c communicator/collectives/collective.h \
	communicator/collectives/dissemination.c communicator/collectives/dissemination.h \
	communicator/collectives/group.c communicator/collectives/group.h \
	communicator/collectives/ring.c communicator/collectives/ring.h \
	communicator/collectives/shuffle.c communicator/collectives/shuffle.h \
	communicator/stages/stage.c communicator/stages/stage.h \
	communicator/stages/tensors.c communicator/stages/tensors.h \
	communicator/comm.c communicator/comm.h \
	communicator/thread_driver.c communicator/thread_driver.h \
	communicator/api/alter.c \
	communicator/api/getters.c \
	communicator/api/health.c \
	communicator/api/library.c \
	communicator/api/messages.c \
	communicator/api/peers.c \
	communicator/api/rounds.c \
	communicator/api/start.c \
	communicator/api/state.c \
	communicator/api/tables.c \
	communicator/api/training.c

include_HEADERS += include/corf.h include/corf_peers.h
lib_LTLIBRARIES += libcorf.la
libcorf_la_SOURCES =
libcorf_la_LIBADD = libcommunicator.la libkvstore.la libcommon.la
libcorf_la_LDFLAGS = -version-info 0:0:0 -no-undefined
EXTRA_libcorf_la_DEPENDENCIES = install-folders
