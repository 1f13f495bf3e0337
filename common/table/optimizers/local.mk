# Every C file of this folder is an optimizer, and goes into libcommon without being listed.
# Automake knows only listed sources, so what it would do for them is written out here.
optimizer_dir = common/table/optimizers
optimizer_sources = $(patsubst $(srcdir)/%,%,$(sort $(wildcard $(srcdir)/$(optimizer_dir)/*.c)))
optimizer_objects = $(optimizer_sources:.c=.lo)

libcommon_la_SOURCES += common/table/optimizers/kernel.h common/table/optimizers/optimizer.h
libcommon_la_LIBADD += $(optimizer_objects)
libcommon_la_DEPENDENCIES = $(optimizer_objects)
EXTRA_DIST += $(optimizer_sources)
CLEANFILES += $(addprefix $(optimizer_dir)/,*.lo *.o .libs/* $(DEPDIR)/*)

$(optimizer_objects): | $(optimizer_dir)/$(DEPDIR)
$(optimizer_dir)/$(DEPDIR):
	@$(MKDIR_P) $@
-include $(wildcard $(optimizer_dir)/$(DEPDIR)/*.Plo)

tidy: $(addprefix tidy/,$(optimizer_sources))
