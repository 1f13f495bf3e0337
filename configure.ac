AC_PREREQ([2.69])
AC_INIT([Corf], [0.1.0], [], [corf])
AC_CONFIG_SRCDIR([communicator/corf.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([ZMQ], [libzmq >= 4.3])
PKG_CHECK_MODULES([PROTOBUF_C], [libprotobuf-c >= 1.3])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([CMOCKA], [cmocka])
AC_PATH_PROG([PROTOC_C], [protoc-c])
AC_SUBST([ROCKSDB_LIBS], [-lrocksdb])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
