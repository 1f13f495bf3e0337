AC_PREREQ([2.69])
AC_INIT([Corf], [0.1.0], [], [corf])
AC_CONFIG_SRCDIR([include/corf.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

dnl ---- Dependencies. All that are missing are named at once. ----

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing (Debian package: pkg-config)])])
PKG_PROG_PKG_CONFIG
corf_missing=
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing (Debian package: pkg-config)])])

dnl CORF_NEED(PREFIX, PKG-CONFIG MODULE, DEBIAN PACKAGE)
AC_DEFUN([CORF_NEED], [
    PKG_CHECK_MODULES([$1], [$2], [corf_includes="$corf_includes $$1_CFLAGS"],
        [corf_missing="$corf_missing $3"])])

CORF_NEED([ZMQ], [libzmq >= 4.3], [libzmq3-dev])
CORF_NEED([SODIUM], [libsodium], [libsodium-dev])
CORF_NEED([PROTOBUF_C], [libprotobuf-c >= 1.3], [libprotobuf-c-dev])
CORF_NEED([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
CORF_NEED([JANSSON], [jansson], [libjansson-dev])
CORF_NEED([MICROHTTPD], [libmicrohttpd >= 0.9.71], [libmicrohttpd-dev])
CORF_NEED([ZLIB], [zlib], [zlib1g-dev])
CORF_NEED([LIBZIP], [libzip], [libzip-dev])

dnl Not through pkg-config: not every release of RocksDB has a file for it.
AC_CHECK_HEADER([rocksdb/c.h], [], [corf_missing="$corf_missing librocksdb-dev"])
AC_SUBST([ROCKSDB_LIBS], [-lrocksdb])

AC_SEARCH_LIBS([dladdr], [dl])

AC_PATH_PROG([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [corf_missing="$corf_missing protobuf-c-compiler"])

AC_ARG_ENABLE([tests], [AS_HELP_STRING([--disable-tests], [do without cmocka and "make check"])])
AS_IF([test "$enable_tests" != no], [CORF_NEED([CMOCKA], [cmocka], [libcmocka-dev])])

AS_IF([test -n "$corf_missing"], [AC_MSG_ERROR([some dependencies are missing or too old.
On Debian or Ubuntu: sudo apt-get install$corf_missing])])
AC_SUBST([DEPENDENCY_CPPFLAGS], [`echo $corf_includes`])

dnl ---- Builds for development ----

dnl A variable may be named after its type. GCC's plain -Wshadow objects to that; Clang's does not.
AC_CHECK_DECL([__clang__], [SHADOW_CFLAGS=-Wshadow], [SHADOW_CFLAGS=-Wshadow=local])
AC_SUBST([SHADOW_CFLAGS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])

AC_ARG_WITH([sanitizer], [AS_HELP_STRING([--with-sanitizer=address|thread],
    [build with AddressSanitizer and UndefinedBehaviorSanitizer, or with ThreadSanitizer])])
AS_CASE([$with_sanitizer],
    [address], [corf_sanitizer="-fsanitize=address,undefined -fno-sanitize-recover=all"],
    [thread], [corf_sanitizer="-fsanitize=thread"],
    [no | ""], [corf_sanitizer=],
    [AC_MSG_ERROR([--with-sanitizer takes address or thread, not "$with_sanitizer"])])
AS_IF([test -n "$corf_sanitizer"], [CFLAGS="$CFLAGS $corf_sanitizer -fno-omit-frame-pointer"])

AC_ARG_ENABLE([assertions], [AS_HELP_STRING([--enable-assertions],
    [abort when an invariant is broken, as builds with a sanitizer do])])
AS_IF([test "$enable_assertions" = yes || test -n "$corf_sanitizer"], [AC_DEFINE([CORF_ASSERTIONS])])

CORF_CUDA

AM_CONDITIONAL([NATIVE], [test "$cross_compiling" != yes])

AC_CONFIG_FILES([corf-cuda.pc:communicator/cuda/corf-cuda.pc.in])
AC_CONFIG_FILES([Makefile corf.pc corf-io.pc:tools/io/corf-io.pc.in])
AC_OUTPUT
