# The manual, and man pages from the programs' own help. That needs programs that run here.

dist_doc_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.svg)
EXTRA_DIST += man/generate.sh

if NATIVE
nodist_man1_MANS = man/corf.1 man/corf-coordinator.1 man/corf-server.1
CLEANFILES += $(nodist_man1_MANS)
TESTS += tests/build/test_man.sh
endif
EXTRA_DIST += tests/build/test_man.sh

summary_of_corf = start the jobs of a parameter server, and look into them
summary_of_corf_coordinator = bring the servers and trainers of a Corf job together
summary_of_corf_server = hold a share of the tables of a Corf job

man/%.1: %$(EXEEXT) man/generate.sh install-folders
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(srcdir)/man/generate.sh ./$< '$(summary_of_$(subst -,_,$*))' '$(docdir)' \
		>$@.new && mv $@.new $@
