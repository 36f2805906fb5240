/* The guard's own calls: its read of a stored table, which fires no read listener, and its restore. */
#pragma once

#include "thrift/hive/table.h"

typedef enum {
    HG_CHECK_REQUEST, /* get_table_objects_by_name_req: from Hive 2.3 */
    HG_CHECK_FLAT,    /* get_table_objects_by_name: up to Hive 4.0.0 */
} HgCheckForm;

/* A bare call that reads `name` as it is stored, with the protocol and sequence id of the client's `call`.
 * hg_reply_read_tables reads the reply. */
GBytes *hg_check_call(const HgHeader *call, const HgName *name, HgCheckForm form);

/* The same for several tables in the database of `name`. */
GBytes *hg_check_tables_call(const HgHeader *call, const HgName *name, const HgSlice *tables, size_t count,
                             HgCheckForm form);

/* The same for an alter that makes `table` the one called `name`, in a form that every server has. It leaves
 * the statistics alone, and has a compare-and-set unless `expected` is absent. Its context sets the key
 * `mark` to true, unless that is NULL. */
GBytes *hg_restore_call(const HgHeader *call, const HgName *name, const HgTable *table, HgParameter expected,
                        const char *mark);
