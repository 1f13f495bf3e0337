noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/address.c common/address.h \
	common/base.h \
	common/buffer.c common/buffer.h \
	common/clock.c common/clock.h \
	common/descriptors.c common/descriptors.h \
	common/discovery.c common/discovery.h \
	common/error.c common/error.h \
	common/figures.c common/figures.h \
	common/forking.c common/forking.h \
	common/frames.c common/frames.h \
	common/hash.h \
	common/key_set.c common/key_set.h \
	common/launcher.c common/launcher.h \
	common/lookup.c common/lookup.h \
	common/mode.c \
	common/network.c common/network.h \
	common/resolver.c common/resolver.h \
	common/round_plan.c common/round_plan.h \
	common/secret.c common/secret.h \
	common/session.c common/session.h \
	common/shm_ring.c common/shm_ring.h \
	common/shm_socket.c common/shm_socket.h \
	common/sized.h \
	common/spin.c common/spin.h \
	common/tcp_gauge.c common/tcp_gauge.h \
	common/tcp_owner.c common/tcp_owner.h \
	common/text.c common/text.h \
	common/thread.h \
	common/timings.c common/timings.h \
	common/transport.h common/transport_shm.c common/transport_tcp.c \
	common/trust.c common/trust.h \
	common/trust_gate.c common/trust_gate.h \
	common/trust_seals.c common/trust_seals.h \
	common/trust_users.c common/trust_users.h \
	common/list.h \
	common/window.c common/window.h \
	common/wire.c common/wire.h
nodist_libcommon_la_SOURCES = \
	common/checkpoint.pb-c.c common/checkpoint.pb-c.h \
	common/peers.pb-c.c common/peers.pb-c.h \
	common/rounds.pb-c.c common/rounds.pb-c.h \
	common/wire.pb-c.c common/wire.pb-c.h
libcommon_la_LIBADD = $(ZMQ_LIBS) $(SODIUM_LIBS) $(PROTOBUF_C_LIBS) $(XXHASH_LIBS) $(JANSSON_LIBS) -lm
BUILT_SOURCES += common/checkpoint.pb-c.h common/peers.pb-c.h common/rounds.pb-c.h \
	common/wire.pb-c.h
CLEANFILES += $(nodist_libcommon_la_SOURCES)
EXTRA_DIST += common/checkpoint.proto common/peers.proto common/rounds.proto common/wire.proto

# What only the daemons may do: print, exit and catch signals.
noinst_LTLIBRARIES += libdaemon.la
libdaemon_la_SOURCES = \
	common/daemon.c common/daemon.h \
	common/log.c common/log.h
