# Long runs under random faults. "make check" only builds them.

check_PROGRAMS += tests/soak/servers tests/soak/trainers
tests_soak_servers_SOURCES = \
	tests/soak/cargo.c tests/soak/cargo.h \
	tests/soak/faults.c tests/soak/faults.h \
	tests/soak/job.c tests/soak/job.h \
	tests/soak/rounds.c tests/soak/rounds.h \
	tests/soak/servers.c

.PHONY: soak-kills soak-overload soak-servers
soak-kills soak-overload: soak-%: all tests/soak/trainers tests/support/trainer
	tests/soak/trainers '*$**'
soak-servers: all tests/soak/servers tests/support/trainer tests/process/storage/faulty_disk.la
	tests/soak/servers
