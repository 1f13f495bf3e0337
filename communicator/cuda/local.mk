# All that needs no nvcc. The tests run it on a fake GPU.
cuda_host_sources = include/corf_cuda.h \
	communicator/cuda/api.c \
	communicator/cuda/bodies.h \
	communicator/cuda/device.c communicator/cuda/device.h \
	communicator/cuda/jobs.h \
	communicator/cuda/kernels.h \
	communicator/cuda/lookup.c communicator/cuda/lookup.h \
	communicator/cuda/numbers.h \
	communicator/cuda/pulls.c communicator/cuda/pulls.h \
	communicator/cuda/pushes.c communicator/cuda/pushes.h \
	communicator/cuda/runtime.h \
	communicator/cuda/shape.c communicator/cuda/shape.h \
	communicator/cuda/staging.c communicator/cuda/staging.h

if CUDA
include_HEADERS += include/corf_cuda.h
pkgconfig_DATA += corf-cuda.pc
lib_LTLIBRARIES += libcorf-cuda.la
libcorf_cuda_la_SOURCES = $(cuda_host_sources) common/base/assertion.c common/base/clock.c common/base/error.c \
	communicator/cuda/cuda_call.cuh communicator/cuda/kernels.cu communicator/cuda/runtime.cu
libcorf_cuda_la_LIBADD = libcorf.la $(CUDA_LIBS)
libcorf_cuda_la_LDFLAGS = -version-info 0:0:0 -no-undefined -export-symbols-regex '^corf_cuda_'
endif

# A spill is a warning, so --enable-werror makes it an error. libtool adds -fPIC, which is forwarded.
SUFFIXES = .cu
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -std=c++17 -O2 $(CUDA_CODE) \
		--forward-unknown-to-host-compiler -fvisibility=hidden -Xptxas=--warn-on-spills \
		$(WERROR_NVCCFLAGS) $(NVCCFLAGS) -I$(srcdir) -I$(srcdir)/include -c -o $@ $<

communicator/cuda/kernels.lo: common/numeric/float_bits.h \
	$(addprefix communicator/cuda/,bodies.h jobs.h kernels.h numbers.h)
communicator/cuda/kernels.lo communicator/cuda/runtime.lo: \
	include/corf_cuda.h common/base/error.h $(addprefix communicator/cuda/,cuda_call.cuh runtime.h)
