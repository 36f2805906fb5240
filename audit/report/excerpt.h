/* One table's chain, or all damaged tables, from audit logs. */
#pragma once

#include "audit/report/summary.h"

/* Reads the logs, in any order and of any number of guards. `table` is as for hg_remedy_read_name, and may be
 * a former name. Logs with no record of it are an error. Memory grows with the table's records.
 *
 * With NULL, it finds the damaged tables. Memory then grows with the tables and their lost commits. */
HgSummary *hg_excerpt_read(const char *table, const char *const *paths, GError **error);
