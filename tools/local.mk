# The corf command.

# These two are apart because the tests' harness uses them as well.
noinst_LTLIBRARIES += libprocess_tree.la libreport.la
libprocess_tree_la_SOURCES = \
	tools/process/util.c tools/process/util.h \
	tools/process/process_tree.c tools/process/process_tree.h
libreport_la_SOURCES = \
	tools/cli/report.c tools/cli/report.h \
	tools/cli/report_printer.c tools/cli/report_printer.h
libreport_la_LIBADD = $(JANSSON_LIBS)

bin_PROGRAMS += corf
corf_SOURCES = \
	tools/process/sentinel.c tools/process/sentinel.h \
	tools/cli/command.c tools/cli/command.h \
	tools/cli/saved_folder.c tools/cli/saved_folder.h \
	tools/cli/table_flags.c tools/cli/table_flags.h \
	tools/cli/transfer.c tools/cli/transfer.h \
	tools/run/context.c tools/run/context.h \
	tools/run/daemons.c tools/run/daemons.h \
	tools/run/job_watch.c tools/run/job_watch.h \
	tools/run/parent.c tools/run/parent.h \
	tools/run/plan.h \
	tools/run/save_folders.c tools/run/save_folders.h \
	tools/run/shutdown.c tools/run/shutdown.h \
	tools/run/supervisor.c tools/run/supervisor.h \
	tools/run/trainers.c tools/run/trainers.h \
	tools/commands/bench.c \
	tools/commands/checkpoint.c \
	tools/commands/drain.c \
	tools/commands/dump.c \
	tools/commands/restore.c \
	tools/commands/run.c \
	tools/commands/secret.c \
	tools/commands/status.c \
	tools/commands/stop.c \
	tools/main.c
corf_LDADD = libtables.la libformats.la libcheckpoint_part.la libcheckpoint_folder.la \
	libkvstore.la \
	libbench.la libprocess_tree.la libreport.la libprograms.la libcommon.la libcorf.la
