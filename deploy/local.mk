# Recipes for launchers, and the checks that run them. Those need root and big programs, so they
# are no part of "make check"; docs/testing.md lists what to install.

EXTRA_DIST += \
	.dockerignore \
	deploy/Dockerfile \
	deploy/kubernetes \
	deploy/mpirun.sh \
	deploy/slurm.sbatch \
	deploy/torchrun.sh \
	tests/deploy/conftest.py \
	tests/deploy/hosts.py \
	tests/deploy/image.sh \
	tests/deploy/test_kubernetes.py \
	tests/deploy/test_launchers.py \
	tests/deploy/test_pages.py

check_PROGRAMS += tests/deploy/hostile
tests_deploy_hostile_LDADD = libcorf.la
tests_deploy_hostile_LDFLAGS = -no-install

PYTEST = /usr/bin/python3 -B -m pytest

# In namespaces of their own: nothing can be reached from them, and no process outlives them.
.PHONY: check-deploy check-image
check-deploy: all tests/deploy/hostile
	$(AM_TESTS_ENVIRONMENT) unshare --net --uts --ipc --pid --mount-proc --fork --kill-child \
		$(PYTEST) $(srcdir)/tests/deploy $(PYTEST_FLAGS)
check-image:
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/deploy/image.sh
