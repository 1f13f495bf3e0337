noinst_LTLIBRARIES += libkvstore.la
libkvstore_la_SOURCES = \
	kvstore/memory/account.h \
	kvstore/memory/bloom_filter.h \
	kvstore/memory/budget.c kvstore/memory/budget.h \
	kvstore/memory/frequency_filter.c kvstore/memory/frequency_filter.h \
	kvstore/memory/hash_sort.c kvstore/memory/hash_sort.h \
	kvstore/memory/hashing.h \
	kvstore/memory/index.c kvstore/memory/index.h \
	kvstore/memory/slab.c kvstore/memory/slab.h \
	kvstore/snapshot/backlog.c kvstore/snapshot/backlog.h \
	kvstore/snapshot/change_log.c kvstore/snapshot/change_log.h \
	kvstore/snapshot/chunk.c kvstore/snapshot/chunk.h \
	kvstore/snapshot/table_snapshot.c kvstore/snapshot/table_snapshot.h \
	kvstore/table/lru.c kvstore/table/lru.h \
	kvstore/table/lru_queue.c kvstore/table/lru_queue.h \
	kvstore/table/partition.c kvstore/table/partition.h \
	kvstore/table/records.c kvstore/table/records.h \
	kvstore/tier/cold_rows.c kvstore/tier/cold_rows.h \
	kvstore/tier/compactor.c kvstore/tier/compactor.h \
	kvstore/tier/fetch.c kvstore/tier/fetch.h \
	kvstore/tier/page.c kvstore/tier/page.h \
	kvstore/tier/range_read.c kvstore/tier/range_read.h \
	kvstore/tier/replacement.c kvstore/tier/replacement.h \
	kvstore/tier/row_log.c kvstore/tier/row_log.h \
	kvstore/tier/sorted_rows.c kvstore/tier/sorted_rows.h \
	kvstore/tier/spill.c kvstore/tier/spill.h \
	kvstore/tier/tier.h \
	kvstore/tier/transfer.c kvstore/tier/transfer.h \
	kvstore/tier/walk.c kvstore/tier/walk.h \
	kvstore/update/float16.h \
	kvstore/update/initializer.c kvstore/update/initializer.h \
	kvstore/update/rounding.c kvstore/update/rounding.h \
	kvstore/update/row_format.c kvstore/update/row_format.h \
	kvstore/update/row_updater.c kvstore/update/row_updater.h \
	kvstore/access.c kvstore/access.h \
	kvstore/eviction.c kvstore/eviction.h \
	kvstore/load.c kvstore/load.h \
	kvstore/parts.h \
	kvstore/pull.c kvstore/pull.h \
	kvstore/purge.c kvstore/purge.h \
	kvstore/reservation.c kvstore/reservation.h \
	kvstore/shrink.c kvstore/shrink.h \
	kvstore/snapshot.c kvstore/snapshot.h \
	kvstore/store.c kvstore/store.h \
	kvstore/types.h \
	kvstore/write.c kvstore/write.h

# These two need RocksDB, which libcorf must not link.
noinst_LTLIBRARIES += libtier.la
libtier_la_SOURCES = \
	kvstore/tier/disk_monitor.c kvstore/tier/disk_monitor.h \
	kvstore/tier/live_pages.c kvstore/tier/live_pages.h \
	kvstore/tier/reader_pool.c kvstore/tier/reader_pool.h \
	kvstore/tier/rocksdb_garbage.c kvstore/tier/rocksdb_garbage.h \
	kvstore/tier/rocksdb_rows.h \
	kvstore/tier/tier_rocksdb.c kvstore/tier/tier_rocksdb.h
libtier_la_LIBADD = $(ROCKSDB_LIBS)

noinst_LTLIBRARIES += libcheckpoint_part.la
libcheckpoint_part_la_SOURCES = \
	kvstore/checkpoint/change_map.c kvstore/checkpoint/change_map.h \
	kvstore/checkpoint/cursor.c kvstore/checkpoint/cursor.h \
	kvstore/checkpoint/part.c kvstore/checkpoint/part.h \
	kvstore/checkpoint/rows.c kvstore/checkpoint/rows.h
libcheckpoint_part_la_LIBADD = $(ROCKSDB_LIBS)
