/* Asks a metastore which tables it has, by calls that fire no read listener and that no guard counts. */
#pragma once

#include "cli/remote.h"
#include "cli/usage/census.h"

/* Connects to the first of the remote's upstreams that answers, and adds an HgName for each table of each
 * catalog. */
bool hg_inventory_take(HgRemote *remote, GPtrArray *names, bool *has_catalogs, GError **error);

/* After that: sets `created` of the HgCensusTable values that lack it, where the server tells. They are in
 * the order of their names. */
bool hg_inventory_date(const HgRemote *remote, const GPtrArray *tables, GError **error);
