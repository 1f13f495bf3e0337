/* A trainer whose every name is its argument, and which reports awkward numbers until it is ended.
 */
#include <corf.h>

#include <math.h>
#include <poll.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    corf_options options = CORF_OPTIONS_INIT;
    options.name = argv[argc - 1];
    corf_table_options spec = CORF_TABLE_OPTIONS_INIT;
    spec.dim = 1;
    corf_comm *comm;
    corf_table *table;
    bool well = corf_start(&options, &comm) == CORF_OK &&
                corf_sparse_table(comm, options.name, &spec, &table) == CORF_OK;
    for (int i = 0; well; i++) {
        well = corf_report_scalar(comm, options.name, -1e-9 * i) == CORF_OK &&
               corf_report_scalar(comm, "__proto__", 0) == CORF_OK &&
               corf_report_scalar(comm, "diverged", i < 30 ? 1e30 * i : NAN) == CORF_OK;
        poll(NULL, 0, 100);
    }
    fprintf(stderr, "%s\n", corf_last_error());
    return 1;
}
