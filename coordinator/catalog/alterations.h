/* Dropping a table, and replacing it with a copy that has another optimizer.
 *
 * The member that asked makes the copy, in a draft (a shadow table). The original is sealed until
 * the draft takes its name in one decision, so a member that dies halfway leaves it as it was. */
#pragma once

#include "coordinator/catalog/catalog.h"

/* A request may be served again, so each does nothing the second time. */
corf_status alterations_serve(table_catalog *catalog, member_request *request);

/* Gives up the drafts of a member that is leaving. */
void alterations_release(table_catalog *catalog, uint64_t incarnation);
