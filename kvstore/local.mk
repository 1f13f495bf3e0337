noinst_LTLIBRARIES += libkvstore.la
libkvstore_la_SOURCES = \
	kvstore/admission.c kvstore/admission.h \
	kvstore/backlog.c kvstore/backlog.h \
	kvstore/budget.c kvstore/budget.h \
	kvstore/courier.c kvstore/courier.h \
	kvstore/eviction.c kvstore/eviction.h \
	kvstore/fetch.c \
	kvstore/index.c kvstore/index.h \
	kvstore/initializer.c kvstore/initializer.h \
	kvstore/load.c \
	kvstore/optimizers/adagrad.c \
	kvstore/optimizers/adam.c \
	kvstore/optimizers/ftrl.c \
	kvstore/optimizers/optimizer.h \
	kvstore/optimizers/paddle_adagrad.c \
	kvstore/optimizers/rowwise_adagrad.c \
	kvstore/optimizers/sgd.c \
	kvstore/optimizers/sum.c \
	kvstore/piece.h \
	kvstore/rule.c kvstore/rule.h \
	kvstore/sightings.c kvstore/sightings.h \
	kvstore/slab.c kvstore/slab.h \
	kvstore/snapshot.c kvstore/snapshot.h \
	kvstore/spill.c kvstore/spill.h \
	kvstore/store.c kvstore/store.h \
	kvstore/table.c kvstore/table.h \
	kvstore/tier.h \
	kvstore/view.c kvstore/view.h \
	kvstore/walk.c kvstore/walk.h \
	kvstore/write.c kvstore/write.h
