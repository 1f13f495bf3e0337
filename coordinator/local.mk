# The protocol logic, which the simulator runs too.
noinst_LTLIBRARIES += libjob.la
libjob_la_SOURCES = \
	coordinator/accusations.c \
	coordinator/alterations.c \
	coordinator/answers.c \
	coordinator/audit.c \
	coordinator/catalog.c \
	coordinator/checkpoints.c coordinator/checkpoints.h \
	coordinator/commits.c \
	coordinator/coordinator.c coordinator/coordinator.h \
	coordinator/draining.c \
	coordinator/explain.c \
	coordinator/figures.c coordinator/figures.h \
	coordinator/groups.c \
	coordinator/health.c \
	coordinator/job.h \
	coordinator/joining.c \
	coordinator/journal.c \
	coordinator/manifest.c \
	coordinator/map.c \
	coordinator/members.c coordinator/members.h \
	coordinator/messages.h \
	coordinator/participants.c \
	coordinator/peers.h \
	coordinator/placement.c coordinator/placement.h \
	coordinator/planner.c \
	coordinator/progress.c \
	coordinator/queue.c coordinator/queue.h \
	coordinator/recovery.c \
	coordinator/restoring.c \
	coordinator/roster.c \
	coordinator/rounds.c coordinator/rounds.h \
	coordinator/runs.c \
	coordinator/saved_fields.h \
	coordinator/saving.c \
	coordinator/scans.c \
	coordinator/selection.c \
	coordinator/stalls.c \
	coordinator/state.c \
	coordinator/status.c \
	coordinator/steps.c \
	coordinator/stopping.c \
	coordinator/tickets.c \
	coordinator/unsaved.c \
	coordinator/visitors.c
nodist_libjob_la_SOURCES = coordinator/saved.pb-c.c coordinator/saved.pb-c.h
libjob_la_LIBADD = $(JANSSON_LIBS)
BUILT_SOURCES += coordinator/saved.pb-c.h
CLEANFILES += coordinator/saved.pb-c.c coordinator/saved.pb-c.h
EXTRA_DIST += coordinator/saved.proto

noinst_LTLIBRARIES += libhttp.la
libhttp_la_SOURCES = \
	coordinator/http/board.c coordinator/http/board.h \
	coordinator/http/history.c coordinator/http/history.h \
	coordinator/http/metrics.c coordinator/http/metrics.h \
	coordinator/http/server.c coordinator/http/server.h
libhttp_la_LIBADD = $(MICROHTTPD_LIBS) $(JANSSON_LIBS)
BUILT_SOURCES += coordinator/http/page.inc
CLEANFILES += coordinator/http/page.inc
EXTRA_DIST += coordinator/http/page.html

coordinator/http/page.inc: coordinator/http/page.html
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@.new && mv $@.new $@

bin_PROGRAMS += corf-coordinator
corf_coordinator_SOURCES = \
	coordinator/disk.c coordinator/disk.h \
	coordinator/main.c
corf_coordinator_LDADD = libhttp.la libpublisher.la libcheckpoint_folder.la \
	libjob.la libdaemon.la libprograms.la libcommon.la $(ROCKSDB_LIBS)
