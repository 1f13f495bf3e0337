# All but the real driver is also run by the simulator.
noinst_LTLIBRARIES += libcommunicator.la
libcommunicator_la_SOURCES = \
	communicator/alterations.c \
	communicator/batches.c \
	communicator/calls.c \
	communicator/channels.c \
	communicator/checkpoints.c \
	communicator/collective.c communicator/collective.h \
	communicator/comm.c communicator/comm.h \
	communicator/driver.h \
	communicator/elements.c communicator/elements.h \
	communicator/figures.c \
	communicator/geo_copy.c communicator/geo_copy.h \
	communicator/geo_exchange.c communicator/geo_exchange.h \
	communicator/getters.c \
	communicator/health.c \
	communicator/key_slots.c \
	communicator/leases.c \
	communicator/letters.c \
	communicator/library.c \
	communicator/links.c \
	communicator/listening.c communicator/listening.h \
	communicator/local.c communicator/local.h \
	communicator/loop.h \
	communicator/meeting.c \
	communicator/messages.c \
	communicator/mirror.c communicator/mirror.h \
	communicator/mode.h \
	communicator/mode_async.c \
	communicator/mode_geo.c \
	communicator/mode_half_async.c \
	communicator/mode_sync.c \
	communicator/operation.c \
	communicator/options.c \
	communicator/peers.c communicator/peers.h \
	communicator/plan.c communicator/plan.h \
	communicator/pooling.c communicator/pooling.h \
	communicator/progress.c communicator/progress.h \
	communicator/pulls.c \
	communicator/pushes.c \
	communicator/reads.c \
	communicator/ring.c \
	communicator/rollback.c \
	communicator/rounds.c \
	communicator/routes.c \
	communicator/scans.c \
	communicator/shuffle.c \
	communicator/stages.c \
	communicator/start.c \
	communicator/state.c \
	communicator/steps.c communicator/steps.h \
	communicator/tables.c \
	communicator/tensors.c communicator/tensors.h \
	communicator/thread_driver.c \
	communicator/writes.c

include_HEADERS += communicator/corf.h communicator/corf_peers.h
lib_LTLIBRARIES += libcorf.la
libcorf_la_SOURCES =
libcorf_la_LIBADD = libcommunicator.la libkvstore.la libcommon.la
libcorf_la_LDFLAGS = -version-info 0:0:0 -no-undefined
EXTRA_libcorf_la_DEPENDENCIES = install-folders
