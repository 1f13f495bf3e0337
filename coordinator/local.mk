# The protocol logic, which the simulator runs too.
noinst_LTLIBRARIES += libjob.la
libjob_la_SOURCES = \
	coordinator/core/archive.c coordinator/core/archive.h \
	coordinator/core/reply_cache.c coordinator/core/reply_cache.h \
	coordinator/core/disks.c coordinator/core/disks.h \
	coordinator/core/job.c coordinator/core/job.h \
	coordinator/core/journal.c coordinator/core/journal.h \
	coordinator/core/listing.h \
	coordinator/core/metrics.c coordinator/core/metrics.h \
	coordinator/core/roster.c coordinator/core/roster.h \
	coordinator/core/shell.h \
	coordinator/placement/capacity.c coordinator/placement/capacity.h \
	coordinator/placement/chain.h \
	coordinator/placement/map.c coordinator/placement/map.h \
	coordinator/placement/placement.c coordinator/placement/placement.h \
	coordinator/placement/planner.c coordinator/placement/planner.h \
	coordinator/placement/scrub.c coordinator/placement/scrub.h \
	coordinator/catalog/alterations.c coordinator/catalog/alterations.h \
	coordinator/catalog/catalog.c coordinator/catalog/catalog.h \
	coordinator/catalog/job_state.c coordinator/catalog/job_state.h \
	coordinator/catalog/scans.c coordinator/catalog/scans.h \
	coordinator/progress/clocks.c coordinator/progress/clocks.h \
	coordinator/progress/queue.c coordinator/progress/queue.h \
	coordinator/progress/run.c coordinator/progress/run.h \
	coordinator/progress/timeouts.c coordinator/progress/timeouts.h \
	coordinator/checkpoint/checkpoints.c coordinator/checkpoint/checkpoints.h \
	coordinator/checkpoint/manifest.c coordinator/checkpoint/manifest.h \
	coordinator/checkpoint/rescue_record.c coordinator/checkpoint/rescue_record.h \
	coordinator/training/answers.c coordinator/training/answers.h \
	coordinator/training/commits.c coordinator/training/commits.h \
	coordinator/training/loops.c coordinator/training/loops.h \
	coordinator/training/relays.c coordinator/training/relays.h \
	coordinator/training/steps.c coordinator/training/steps.h \
	coordinator/peers/directory.c coordinator/peers/directory.h \
	coordinator/peers/groups.c coordinator/peers/groups.h \
	coordinator/peers/rounds.c coordinator/peers/rounds.h \
	coordinator/peers/selection.c coordinator/peers/selection.h \
	coordinator/membership/departures.c coordinator/membership/departures.h \
	coordinator/membership/draining.c coordinator/membership/draining.h \
	coordinator/membership/health.c coordinator/membership/health.h \
	coordinator/membership/joining.c coordinator/membership/joining.h \
	coordinator/membership/reachability.c coordinator/membership/reachability.h \
	coordinator/membership/recovery.c coordinator/membership/recovery.h \
	coordinator/membership/stopping.c coordinator/membership/stopping.h \
	coordinator/membership/views.c coordinator/membership/views.h \
	coordinator/control/admin.c coordinator/control/admin.h \
	coordinator/control/dispatch.c coordinator/control/dispatch.h \
	coordinator/control/explain.c coordinator/control/explain.h \
	coordinator/control/modules.c coordinator/control/modules.h \
	coordinator/control/persistence.c coordinator/control/persistence.h \
	coordinator/control/status.c coordinator/control/status.h \
	coordinator/coordinator.c coordinator/coordinator.h
nodist_libjob_la_SOURCES = coordinator/core/saved.pb-c.c coordinator/core/saved.pb-c.h
libjob_la_LIBADD = $(JANSSON_LIBS)
BUILT_SOURCES += coordinator/core/saved.pb-c.h
CLEANFILES += coordinator/core/saved.pb-c.c coordinator/core/saved.pb-c.h
EXTRA_DIST += coordinator/core/saved.proto

noinst_LTLIBRARIES += libhttp.la
libhttp_la_SOURCES = \
	coordinator/http/board.c coordinator/http/board.h \
	coordinator/http/history.c coordinator/http/history.h \
	coordinator/http/prometheus.c coordinator/http/prometheus.h \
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
	coordinator/process/disk.c coordinator/process/disk.h \
	coordinator/process/main.c
corf_coordinator_LDADD = libhttp.la libpublisher.la libcheckpoint_folder.la \
	libjob.la libdaemon.la libprograms.la libcommon.la $(ROCKSDB_LIBS)

noinst_LTLIBRARIES += libpublisher.la
libpublisher_la_SOURCES = \
	coordinator/process/publisher.c coordinator/process/publisher.h \
	coordinator/process/retention.c coordinator/process/retention.h
