# The file formats, which need no running job.
noinst_LTLIBRARIES += libformats.la
libformats_la_SOURCES = \
	tools/io/base/libcorf.h \
	tools/io/base/number.c tools/io/base/number.h \
	tools/io/base/source.h \
	tools/io/base/span.c tools/io/base/span.h \
	tools/io/base/task.c tools/io/base/task.h \
	tools/io/bytes/archive.c tools/io/bytes/archive.h \
	tools/io/bytes/file.c tools/io/bytes/file.h \
	tools/io/bytes/gzip.c tools/io/bytes/gzip.h \
	tools/io/bytes/input.c tools/io/bytes/input.h \
	tools/io/bytes/output.c tools/io/bytes/output.h \
	tools/io/arrays/array.c tools/io/arrays/array.h \
	tools/io/arrays/element.c tools/io/arrays/element.h \
	tools/io/arrays/named_arrays.c tools/io/arrays/named_arrays.h \
	tools/io/arrays/npy_header.c tools/io/arrays/npy_header.h \
	tools/io/rows/export.c tools/io/rows/export.h \
	tools/io/rows/fit.c tools/io/rows/fit.h \
	tools/io/rows/plain.c tools/io/rows/plain.h \
	tools/io/rows/sink.c tools/io/rows/sink.h \
	tools/io/rows/spool.c tools/io/rows/spool.h \
	tools/io/text/cells.c tools/io/text/cells.h \
	tools/io/text/columns.c tools/io/text/columns.h \
	tools/io/text/key_reader.c tools/io/text/key_reader.h \
	tools/io/text/lines.c tools/io/text/lines.h \
	tools/io/text/row_parser.c tools/io/text/row_parser.h \
	tools/io/text/row_printer.c tools/io/text/row_printer.h \
	tools/io/text/vocab.c tools/io/text/vocab.h \
	tools/io/formats/corf.c \
	tools/io/formats/csv.c \
	tools/io/formats/format.h \
	tools/io/formats/npy.c \
	tools/io/formats/npz.c \
	tools/io/formats/paddle.c \
	tools/io/formats/safetensors.c \
	tools/io/formats/word2vec.c \
	tools/io/registry.c tools/io/registry.h
libformats_la_LIBADD = $(JANSSON_LIBS) $(LIBZIP_LIBS) $(XXHASH_LIBS) $(ZLIB_LIBS) -lm

# The tables of a running job, for both libcorf-io and the corf command.
noinst_LTLIBRARIES += libtables.la
libtables_la_SOURCES = tools/io/live_table.c tools/io/live_table.h

include_HEADERS += include/corf_io.h
pkgconfig_DATA += corf-io.pc
lib_LTLIBRARIES += libcorf-io.la
libcorf_io_la_SOURCES = tools/io/corf_io.c
libcorf_io_la_LIBADD = libtables.la libformats.la libcommon.la libcorf.la
# libcommon.la has some of corf.h's functions, which are libcorf's to export.
libcorf_io_la_LDFLAGS = -version-info 0:0:0 -no-undefined \
	-export-symbols-regex '^corf_(io_|load|parse_key_form|restore|save)'
