/* The store's SQLite file: its tables, and what each operation of a change does to them. Every call may
 * block, and one thread makes them all. */
#pragma once

#include "rules/ledger/change.h"

#include <sqlite3.h>

#define HG_STORE_FILE "store.sqlite"

/* Why a store cannot be used. A message is a clause that names the cause. */
#define HG_STORE_ERROR g_quark_from_static_string("hg-store-error")

typedef enum {
    HG_STORE_ERROR_FAILED,
    HG_STORE_ERROR_FULL,
    HG_STORE_ERROR_CORRUPT,
    HG_STORE_ERROR_NEWER,
} HgStoreError;

/* Sets the error for an errno, and returns false. */
bool hg_store_fail(GError **error, int cause);

typedef struct HgDatabase HgDatabase;

typedef enum {
    HG_LAST_STOP_NONE, /* the file is new */
    HG_LAST_STOP_ORDERLY,
    HG_LAST_STOP_ABRUPT,
} HgLastStop;

typedef struct {
    uint64_t bytes;     /* on the disk */
    uint64_t evictions; /* tables removed for lack of room */
} HgDatabaseStats;

/* Opens or makes the file in `folder`, and notes there that a guard runs. It will stay within `limit` bytes.
 */
HgDatabase *hg_database_open(const char *folder, size_t limit, HgLastStop *last_stop, GError **error);

/* With `orderly`, it notes that no write was left in a server. */
void hg_database_close(HgDatabase *database, bool orderly);

/* Renames the closed file to HG_STORE_FILE.corrupt. */
void hg_database_set_aside(const char *folder);

/* All that follows lies between these two. After a fault the calls do nothing, and the end takes back the
 * others and reports it. */
void hg_database_begin(HgDatabase *database, bool writes);
bool hg_database_end(HgDatabase *database, GError **error);

/* `change` must be valid. */
void hg_database_apply(HgDatabase *database, HgSlice change);
void hg_database_mark_gap(HgDatabase *database);

/* What there is of a table, as a change; `after_gap` as if one had just been marked. For a NULL name, the
 * values and the damage of all tables. */
GBytes *hg_database_load(HgDatabase *database, const HgName *name, bool after_gap);

/* A few bytes that are this store's alone, unlike the values. NULL if they were never set. */
GBytes *hg_database_position(HgDatabase *database);
void hg_database_set_position(HgDatabase *database, HgSlice position);

/* For tables other than the ledger's. A statement is kept by the address of `sql`, which must be a constant.
 * Its first five parameters become the catalog, database, name, number and data of `with`. It is NULL after a
 * fault, and must be stepped to its end or reset. Finishing gives the first column of the last row, or 0. */
void hg_database_run_script(HgDatabase *database, const char *sql);
sqlite3_stmt *hg_database_prepare(HgDatabase *database, const char *sql, const HgOperation *with);
bool hg_database_next_row(HgDatabase *database, sqlite3_stmt *statement);
int64_t hg_database_finish(HgDatabase *database, sqlite3_stmt *statement);
HgSlice hg_database_column(sqlite3_stmt *statement, int index);

/* Between transactions: if enough has been written, removes the tables that do not fit and empties the
 * write-ahead log into the file. Says whether it was time for that, even if it failed. */
bool hg_database_tidy(HgDatabase *database, GError **error);

HgDatabaseStats hg_database_stats(const HgDatabase *database);
