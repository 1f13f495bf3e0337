/* A user's first program: every trainer adds 1 to a row, and prints the sum. */
#include <corf.h>

#include <stdio.h>
#include <stdlib.h>

static void check(corf_status status)
{
    if (status != CORF_OK) {
        fprintf(stderr, "%s\n", corf_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    corf_options options = CORF_OPTIONS_INIT;
    corf_comm *comm;
    check(corf_start(&options, &comm));

    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    definition.dim = 1;
    definition.optimizer = corf_sum();
    corf_table *table;
    check(corf_sparse_table(comm, "sums", &definition, &table));

    uint64_t key = 7;
    float value = 1;
    check(corf_push_sparse(table, &key, 1, &value));
    check(corf_barrier(comm));
    check(corf_pull_sparse(table, &key, 1, &value));
    printf("%g\n", value);

    check(corf_stop(comm));
    corf_free(comm);
    return EXIT_SUCCESS;
}
