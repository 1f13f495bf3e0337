# ---- On the fake GPU, in every build ----

check_LTLIBRARIES += tests/cuda/libfake.la tests/cuda/librig.la
tests_cuda_libfake_la_SOURCES = $(cuda_host_sources) \
	tests/cuda/arrays.c tests/cuda/arrays.h \
	tests/cuda/compare.c tests/cuda/compare.h \
	tests/cuda/fake_gpu.h tests/cuda/fake_kernels.c tests/cuda/fake_runtime.c \
	tests/cuda/random.h
tests_cuda_librig_la_SOURCES = \
	tests/cuda/bandwidth.c tests/cuda/bandwidth.h \
	tests/cuda/rig.c tests/cuda/rig.h \
	tests/cuda/stand_in.c tests/cuda/stand_in.h
rig_libs = tests/cuda/librig.la tests/cuda/libfake.la libcommon.la $(CMOCKA_LIBS)

fake_gpu_tests = \
	tests/cuda/test_failures \
	tests/cuda/test_kernels \
	tests/cuda/test_numbers \
	tests/cuda/test_ordering
tests_cuda_test_failures_LDADD = $(rig_libs)
tests_cuda_test_kernels_LDADD = tests/cuda/libfake.la $(HARNESS_LIBS)
tests_cuda_test_numbers_LDADD = $(CMOCKA_LIBS) -lm
tests_cuda_test_ordering_LDADD = $(rig_libs)
check_PROGRAMS += $(fake_gpu_tests)
TESTS += $(fake_gpu_tests)

# ---- With nvcc ----

EXTRA_DIST += tests/cuda/build-on-gpu tests/cuda/on_gpu.c tests/cuda/test_library.sh
tidy: tidy/tests/cuda/on_gpu.c

.PHONY: check-cuda

if CUDA
nvcc_tests = tests/cuda/on_gpu tests/cuda/test_library.sh
TESTS += $(nvcc_tests)
check_SCRIPTS = tests/cuda/on_gpu
CLEANFILES += tests/cuda/on_gpu

tests/cuda/on_gpu: libcorf-cuda.la $(wildcard $(srcdir)/tests/cuda/*.[ch])
	$(AM_V_GEN)$(MKDIR_P) $(@D) && NVCC='$(NVCC)' NVCCFLAGS='$(CUDA_CODE) $(NVCCFLAGS)' \
		$(srcdir)/tests/cuda/build-on-gpu $@ $(addprefix communicator/cuda/.libs/,kernels.o runtime.o)

# Only what needs nvcc, without building the rest of Corf.
check-cuda: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) tests/cuda/on_gpu
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS= check_LTLIBRARIES= check_DATA= \
		TESTS='$(nvcc_tests)'
endif
