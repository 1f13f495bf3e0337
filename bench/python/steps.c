/* The C side of overhead.py: the same sparse steps, with no Python between the calls. */
#include <corf.h>

corf_status run_steps(corf_comm *comm, corf_table *table, const uint64_t *keys, size_t steps,
                      size_t count, float *rows, const float *gradients);

corf_status run_steps(corf_comm *comm, corf_table *table, const uint64_t *keys, size_t steps,
                      size_t count, float *rows, const float *gradients)
{
    corf_status status = CORF_OK;
    for (size_t step = 0; step < steps && status == CORF_OK; step++, keys += count) {
        status = corf_pull_sparse(table, keys, count, rows);
        if (status == CORF_OK)
            status = corf_push_sparse(table, keys, count, gradients);
        if (status == CORF_OK)
            status = corf_flush(comm);
    }
    return status;
}
