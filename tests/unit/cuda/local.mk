# ---- On the fake GPU, in every build ----

check_LTLIBRARIES += tests/unit/cuda/libfake.la tests/unit/cuda/librig.la
tests_unit_cuda_libfake_la_SOURCES = $(cuda_host_sources) \
	tests/unit/cuda/arrays.c tests/unit/cuda/arrays.h \
	tests/unit/cuda/compare.c tests/unit/cuda/compare.h \
	tests/unit/cuda/fake_gpu.h tests/unit/cuda/fake_kernels.c tests/unit/cuda/fake_runtime.c \
	tests/unit/cuda/random.h
tests_unit_cuda_librig_la_SOURCES = \
	tests/unit/cuda/bandwidth.c tests/unit/cuda/bandwidth.h \
	tests/unit/cuda/rig.c tests/unit/cuda/rig.h \
	tests/unit/cuda/stand_in.c tests/unit/cuda/stand_in.h
rig_libs = tests/unit/cuda/librig.la tests/unit/cuda/libfake.la libcommon.la $(CMOCKA_LIBS)

fake_gpu_tests = \
	tests/unit/cuda/test_failures \
	tests/unit/cuda/test_kernels \
	tests/unit/cuda/test_numbers \
	tests/unit/cuda/test_ordering
tests_unit_cuda_test_failures_LDADD = $(rig_libs)
tests_unit_cuda_test_kernels_LDADD = tests/unit/cuda/libfake.la $(HARNESS_LIBS)
tests_unit_cuda_test_numbers_LDADD = $(CMOCKA_LIBS) -lm
tests_unit_cuda_test_ordering_LDADD = $(rig_libs)
check_PROGRAMS += $(fake_gpu_tests)
TESTS += $(fake_gpu_tests)

# ---- With nvcc ----

EXTRA_DIST += tests/unit/cuda/build-on-gpu tests/unit/cuda/on_gpu.c tests/unit/cuda/test_library.sh
tidy: tidy/tests/unit/cuda/on_gpu.c

.PHONY: check-cuda

if CUDA
nvcc_tests = tests/unit/cuda/on_gpu tests/unit/cuda/test_library.sh
TESTS += $(nvcc_tests)
check_SCRIPTS = tests/unit/cuda/on_gpu
CLEANFILES += tests/unit/cuda/on_gpu

tests/unit/cuda/on_gpu: libcorf-cuda.la $(wildcard $(srcdir)/tests/unit/cuda/*.[ch])
	$(AM_V_GEN)$(MKDIR_P) $(@D) && NVCC='$(NVCC)' NVCCFLAGS='$(CUDA_CODE) $(NVCCFLAGS)' \
		$(srcdir)/tests/unit/cuda/build-on-gpu $@ $(addprefix communicator/cuda/.libs/,kernels.o runtime.o)

# Only what needs nvcc, without building the rest of Corf.
check-cuda: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) tests/unit/cuda/on_gpu
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS= check_LTLIBRARIES= check_DATA= \
		TESTS='$(nvcc_tests)'
endif
