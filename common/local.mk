# What every component uses, by folder, in the order of common/layers.
noinst_LTLIBRARIES += libcommon.la
libcommon_la_LIBADD = $(ZMQ_LIBS) $(SODIUM_LIBS) $(PROTOBUF_C_LIBS) $(XXHASH_LIBS) $(JANSSON_LIBS) -lm
libcommon_la_SOURCES = \
	common/base/arena.c common/base/arena.h \
	common/base/assertion.c common/base/assertion.h \
	common/base/base.h \
	common/base/buffer.c common/base/buffer.h \
	common/base/clock.c common/base/clock.h \
	common/base/descriptors.c common/base/descriptors.h \
	common/base/error.c common/base/error.h \
	common/base/hash.h \
	common/base/list.h \
	common/base/locate.c common/base/locate.h \
	common/base/sized.h \
	common/base/text.c common/base/text.h \
	common/base/thread.h \
	common/base/work_queue.c common/base/work_queue.h \
	common/numeric/bags.c common/numeric/bags.h \
	common/numeric/float_bits.h \
	common/numeric/halves.c common/numeric/halves.h \
	common/numeric/key_set.c common/numeric/key_set.h \
	common/numeric/partitioning.c common/numeric/partitioning.h \
	common/numeric/rows.c common/numeric/rows.h \
	common/numeric/vector.c common/numeric/vector.h \
	common/table/init_spec.c common/table/init_spec.h \
	common/table/mode.c \
	common/table/optimizer_spec.c common/table/optimizer_spec.h \
	common/table/schedule.c common/table/schedule.h \
	common/table/table_spec.c common/table/table_spec.h \
	common/naming/address.c common/naming/address.h \
	common/naming/discovery.c common/naming/discovery.h \
	common/naming/launcher.c common/naming/launcher.h \
	common/naming/lookup.c common/naming/lookup.h \
	common/protocol/metrics.c common/protocol/metrics.h \
	common/protocol/packet.c common/protocol/packet.h \
	common/protocol/round_plan.c common/protocol/round_plan.h \
	common/protocol/session.c common/protocol/session.h \
	common/protocol/timings.c common/protocol/timings.h \
	common/protocol/window.c common/protocol/window.h \
	common/protocol/wire.c common/protocol/wire.h \
	common/auth/handshake_monitor.c common/auth/handshake_monitor.h \
	common/auth/message_auth.c common/auth/message_auth.h \
	common/auth/same_user.c common/auth/same_user.h \
	common/auth/secret.c common/auth/secret.h \
	common/auth/security.c common/auth/security.h \
	common/auth/tcp_owner.c common/auth/tcp_owner.h \
	common/auth/zap_handler.c common/auth/zap_handler.h \
	common/transport/forking.c common/transport/forking.h \
	common/transport/resolver.c common/transport/resolver.h \
	common/transport/shm.c common/transport/shm.h \
	common/transport/shm_loans.c common/transport/shm_loans.h \
	common/transport/shm_ring.c common/transport/shm_ring.h \
	common/transport/shm_socket.c common/transport/shm_socket.h \
	common/transport/tcp.c common/transport/tcp.h \
	common/transport/tcp_dialler.c common/transport/tcp_dialler.h \
	common/transport/tcp_frames.c common/transport/tcp_frames.h \
	common/transport/tcp_gauge.c common/transport/tcp_gauge.h \
	common/transport/tcp_listener.c common/transport/tcp_listener.h \
	common/transport/tcp_socket.c common/transport/tcp_socket.h \
	common/transport/transport.h \
	common/net/network.c common/net/network.h \
	common/net/spin.c common/net/spin.h

nodist_libcommon_la_SOURCES = \
	common/protocol/checkpoint.pb-c.c common/protocol/checkpoint.pb-c.h \
	common/protocol/peers.pb-c.c common/protocol/peers.pb-c.h \
	common/protocol/rounds.pb-c.c common/protocol/rounds.pb-c.h \
	common/protocol/wire.pb-c.c common/protocol/wire.pb-c.h \
	common/table/table.pb-c.c common/table/table.pb-c.h
BUILT_SOURCES += $(nodist_libcommon_la_SOURCES)
CLEANFILES += $(nodist_libcommon_la_SOURCES)
EXTRA_DIST += \
	common/protocol/checkpoint.proto \
	common/protocol/peers.proto \
	common/protocol/rounds.proto \
	common/protocol/wire.proto \
	common/table/table.proto

# Through a variable, or automake would leave out its own rule for the object.
locate_object = common/base/locate.lo
$(locate_object): install-folders

# The checkpoint folder, which needs no RocksDB.
noinst_LTLIBRARIES += libcheckpoint_folder.la
libcheckpoint_folder_la_SOURCES = \
	common/checkpoint/files.c common/checkpoint/files.h \
	common/checkpoint/folder.c common/checkpoint/folder.h \
	common/checkpoint/framed_file.c common/checkpoint/framed_file.h \
	common/checkpoint/manifest.c common/checkpoint/manifest.h \
	common/checkpoint/rescue_folder.c common/checkpoint/rescue_folder.h \
	common/checkpoint/rescue_plan.c common/checkpoint/rescue_plan.h \
	common/checkpoint/rocksdb_log.h

# What the programs share and the library must not have, because it prints.
noinst_LTLIBRARIES += libprograms.la
libprograms_la_SOURCES = \
	common/program/option_values.c common/program/option_values.h \
	common/program/options.c common/program/options.h \
	common/program/printable.c common/program/printable.h

# What only the daemons may do: log, exit and catch signals.
noinst_LTLIBRARIES += libdaemon.la
libdaemon_la_SOURCES = \
	common/program/daemon.c common/program/daemon.h \
	common/program/log.c common/program/log.h
