# The file formats, which need no running job.
noinst_LTLIBRARIES += libformats.la
libformats_la_SOURCES = \
	tools/io/archive.c tools/io/archive.h \
	tools/io/array.c tools/io/array.h tools/io/array_choice.c \
	tools/io/cells.c tools/io/cells.h \
	tools/io/columns.c tools/io/columns.h \
	tools/io/element.c tools/io/element.h \
	tools/io/file.c tools/io/file.h \
	tools/io/format.c tools/io/format.h \
	tools/io/format_corf.c \
	tools/io/format_csv.c \
	tools/io/format_npy.c \
	tools/io/format_npz.c \
	tools/io/format_paddle.c \
	tools/io/format_safetensors.c \
	tools/io/format_word2vec.c \
	tools/io/format_word2vec_binary.c \
	tools/io/gzip.c tools/io/gzip.h \
	tools/io/input.c tools/io/input.h \
	tools/io/keys.c tools/io/keys.h \
	tools/io/lines.c tools/io/lines.h \
	tools/io/npy_header.c tools/io/npy_header.h \
	tools/io/number.c tools/io/number.h \
	tools/io/output.c tools/io/output.h \
	tools/io/parsed.c tools/io/parsed.h \
	tools/io/plain.c tools/io/plain.h \
	tools/io/printer.c tools/io/printer.h \
	tools/io/repeats.c tools/io/repeats.h \
	tools/io/sink.c tools/io/sink.h \
	tools/io/source.h \
	tools/io/span.c tools/io/span.h \
	tools/io/task.c tools/io/task.h \
	tools/io/vocab.c tools/io/vocab.h \
	tools/io/word2vec.h
libformats_la_LIBADD = $(JANSSON_LIBS) $(LIBZIP_LIBS) $(XXHASH_LIBS) $(ZLIB_LIBS) -lm

noinst_LTLIBRARIES += libtables.la
libtables_la_SOURCES = tools/io/table.c tools/io/table.h

include_HEADERS += tools/io/corf_io.h
pkgconfig_DATA += corf-io.pc
lib_LTLIBRARIES += libcorf-io.la
libcorf_io_la_SOURCES = tools/io/corf_io.c
libcorf_io_la_LIBADD = libtables.la libformats.la libcommon.la libcorf.la
# libcommon.la has some of corf.h's functions, which are libcorf's to export.
libcorf_io_la_LDFLAGS = -version-info 0:0:0 -no-undefined \
	-export-symbols-regex '^corf_(io_|load|parse_key_form|restore|save)'

# corf checkpoint, corf dump and corf restore
corf_SOURCES += \
	tools/checkpoint.c \
	tools/dump.c \
	tools/dump_checkpoint.c tools/dump_checkpoint.h \
	tools/saved_folder.c tools/saved_folder.h \
	tools/restore.c \
	tools/table_flags.c tools/table_flags.h \
	tools/transfer.c tools/transfer.h
STORAGE_COMMAND_LIBS = libtables.la libformats.la libcheckpoint_part.la libcheckpoint_folder.la \
	libkvstore.la

io_tests = \
	tests/io/test_bad_files \
	tests/io/test_number \
	tests/io/test_round_trip \
	tests/io/test_samples \
	tests/io/test_text
check_PROGRAMS += $(io_tests)
TESTS += $(io_tests)
check_LTLIBRARIES += tests/io/libmemory.la
tests_io_libmemory_la_SOURCES = tests/io/memory_table.c tests/io/memory_table.h
io_test_libs = tests/io/libmemory.la libformats.la libcommon.la $(CMOCKA_LIBS)
tests_io_test_bad_files_LDADD = $(io_test_libs)
tests_io_test_number_LDADD = $(io_test_libs)
tests_io_test_round_trip_LDADD = $(io_test_libs)
tests_io_test_samples_LDADD = $(io_test_libs)
tests_io_test_text_LDADD = $(io_test_libs)

check_PROGRAMS += tests/io/test_commands
TESTS += tests/io/test_commands
tests_io_test_commands_LDADD = libcorf-io.la $(HARNESS_LIBS)

EXTRA_DIST += docs/dump.md docs/formats.md tests/samples/formats
