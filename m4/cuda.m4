dnl CORF_CUDA: looks for a working nvcc. Sets the conditional CUDA, NVCC, CUDA_CODE and CUDA_LIBS.
AC_DEFUN([CORF_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda],
    [leave out libcorf-cuda, which is built if nvcc is found; --with-cuda insists on it])])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for it, such as -ccbin g++-13])
AC_ARG_VAR([CUDA_ARCHS], [compute capabilities to compile for, the newest last ("80 90")])

AS_CASE([$with_cuda], [yes | no | ""], [],
    [AC_MSG_ERROR([--with-cuda takes no value; name a toolkit with NVCC=$with_cuda/bin/nvcc])])

corf_cuda=no
AS_IF([test "$with_cuda" != no], [
    AC_PATH_PROG([NVCC], [nvcc], [], [${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin])
    AS_IF([test -n "$NVCC"], [_CORF_TRY_NVCC], [corf_cuda_problem="nvcc was not found"])
    AS_IF([test "$corf_cuda" = yes], [],
        [test "$with_cuda" = yes || test -n "$CUDA_ARCHS"],
        [AC_MSG_ERROR([cannot build libcorf-cuda: $corf_cuda_problem])],
        [AC_MSG_NOTICE([leaving out libcorf-cuda: $corf_cuda_problem])])])
AM_CONDITIONAL([CUDA], [test "$corf_cuda" = yes])
AS_IF([test "$enable_werror" = yes],
    [AC_SUBST([WERROR_NVCCFLAGS], ["--Werror=all-warnings --compiler-options=-Werror"])])
])

AC_DEFUN([_CORF_TRY_NVCC], [
dnl Machine code for each, and the last one's PTX, which the driver compiles for newer GPUs.
CUDA_CODE=
for corf_arch in `echo "${CUDA_ARCHS:-80 90}" | sed 's/sm_//g; s/\.//g; s/[[,;]]/ /g'`; do
    CUDA_CODE="$CUDA_CODE -gencode arch=compute_$corf_arch,code=sm_$corf_arch"
done
AC_SUBST([CUDA_CODE], ["$CUDA_CODE -gencode arch=compute_$corf_arch,code=compute_$corf_arch"])

AC_MSG_CHECKING([whether $NVCC compiles for ${CUDA_ARCHS:-80 90}])
cat >conftest.cu <<'SOURCE'
#if !__has_include(<cub/device/device_scan.cuh>)
#error CUB is missing
#endif
__global__ void nothing() {}
SOURCE
AS_IF([$NVCC $NVCCFLAGS $CUDA_CODE -std=c++17 -c conftest.cu >&AS_MESSAGE_LOG_FD 2>&1],
    [corf_cuda=yes],
    [corf_cuda_problem="$NVCC fails, and config.log says why"])
AC_MSG_RESULT([$corf_cuda])

dnl The runtime is linked in, so that users need only the driver. nvcc knows where it is.
corf_cuda_folders=`$NVCC $NVCCFLAGS -dryrun conftest.cu 2>&1 | sed -n 's/^#\$ LIBRARIES=//p' |
    tr -d '"' | tr ' ' '\n' | grep -v '/stubs$' | tr '\n' ' '`
AC_SUBST([CUDA_LIBS], ["`echo $corf_cuda_folders` -lcudart_static -lstdc++ -ldl -lrt"])
rm -f conftest.cu conftest.o
])
