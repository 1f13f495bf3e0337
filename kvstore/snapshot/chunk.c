#include "kvstore/snapshot/chunk.h"

#include <stdlib.h>

chunk_layout chunk_layout_of(const table_spec *spec)
{
    size_t prefix = table_spec_evicts(spec) ? sizeof(row_prefix) : offsetof(row_prefix, sequence);
    return (chunk_layout){prefix, row_format_of(spec, spec->options.dtype),
                          spec->options.clicks ? 2 * sizeof(float) : 0};
}

void chunk_full_row(const chunk_layout *layout, const char *record, float *full_row)
{
    const row_format *format = &layout->row;
    const char *row = record + layout->prefix_bytes;
    row_unpack(format, row, full_row);
    if (layout->click_bytes)
        memcpy(full_row + format->dim + format->state_floats, row + format->bytes,
               2 * sizeof(float));
}

corf_status chunk_parse(const chunk_layout *layout, const void *bytes, size_t size,
                        parsed_chunk *chunk)
{
    chunk_header header;
    if (size < sizeof header)
        return fail(CORF_CORRUPT, "a chunk of a snapshot is cut short");
    memcpy(&header, bytes, sizeof header);
    if (header.version != CHUNK_VERSION || header.kind >= CHUNK_KINDS)
        return fail(CORF_CORRUPT, "a chunk of a snapshot is damaged or from a newer Corf");
    if (header.partitions > CORF_MAX_PARTITIONS || header.partition >= header.partitions)
        return fail(CORF_CORRUPT, "a chunk of a snapshot names no partition");
    *chunk = (parsed_chunk){header, partition_range(header.partition, header.partitions),
                            (const char *)bytes + sizeof header,
                            chunk_record_bytes(layout, header.kind)};
    if (size != sizeof header + header.count * chunk->record_bytes ||
        (header.kind == CHUNK_COUNTERS && header.count != 1) ||
        (header.kind == CHUNK_CLEAR && header.count != 0))
        return fail(CORF_CORRUPT, "a chunk of a snapshot has the wrong size for this table");
    return CORF_OK;
}

static int compare_partitions(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

bool snapshot_chunk_is_among(const void *bytes, size_t size, const uint32_t *partitions,
                             size_t count)
{
    chunk_header header;
    if (size < sizeof header)
        return true;
    memcpy(&header, bytes, sizeof header);
    return count > 0 &&
           bsearch(&header.partition, partitions, count, sizeof *partitions, compare_partitions);
}
