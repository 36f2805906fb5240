/* The store's tables of who used what, and of when the guard was counting.
 *
 * A row is the use of one name. A rename or a drop closes it and moves nothing, because another member of a
 * cluster may have renamed the table before. Only a report, which has all the stores, follows the names. */
#pragma once

#include "store/database.h"
#include "store/readers.h"

/* How often a guard hands its counts to the store. */
#define HG_USAGE_INTERVAL (2 * G_TIME_SPAN_SECOND)

/* The numbers are in the file. A running guard is always in one of the first three. */
typedef enum {
    HG_PERIOD_ALONE,
    HG_PERIOD_LEADING,
    HG_PERIOD_FOLLOWING, /* in a cluster, and not its leader */
    HG_PERIOD_STOPPED,   /* the moment of an orderly stop */
    HG_PERIOD_UNREADABLE,
    HG_PERIOD_DROPPED,   /* counts were given up, since the store did not take them */
    HG_PERIOD_FORGOTTEN, /* rows from before its end were removed for lack of room */
    HG_PERIOD_BYPASSED,
    HG_PERIOD_KINDS,
} HgPeriodKind;

typedef struct {
    HgPeriodKind kind;
    int64_t began;
    int64_t ended;
    unsigned members; /* of the cluster */
} HgPeriod;

/* What one caller did with one table since the last batch; or with no name, a period. */
typedef struct {
    HgName *name;
    GBytes *user; /* or NULL */
    HgAddress address;
    uint64_t calls;
    uint64_t reads;
    int64_t first_use;
    int64_t last_read; /* without reads: it may have been read until then */
    int64_t last_write;
    int64_t created;
    bool ends;        /* the last write dropped the table or database, or renamed the table */
    HgName *new_name; /* for a rename */
    HgPeriod period;
} HgUse;

/* For GHashTable: by name, user and address. */
guint hg_use_hash(gconstpointer key);
gboolean hg_use_equal(gconstpointer a, gconstpointer b);

/* A copy on the heap, with references of its own. */
HgUse *hg_use_copy(const HgUse *use);
void hg_use_free(void *data);

/* A period vouches for the counts before it. So if the batch `follows` another that was not stored, its
 * periods are left out. */
typedef struct {
    GPtrArray *uses; /* HgUse, in order */
    size_t limit;    /* for all rows, in bytes */
    int64_t id;
    int64_t follows; /* or 0 */
} HgUsageBatch;

/* In a transaction. */
void hg_usage_write(HgDatabase *database, const HgUsageBatch *batch);

/* The slices last until the visitor returns. */
typedef struct {
    const struct HgUsageFile *file;
    HgSlice catalog;
    HgSlice database;
    HgSlice table; /* empty for a database */
    int64_t ended; /* 0 while it has this name */
    HgSlice new_database;
    HgSlice new_table; /* these two are absent unless it was renamed */
    HgSlice use;       /* an encoded HgTableUse */
} HgUsageRow;

typedef void (*HgUsageVisitor)(const HgUsageRow *row, void *data);

/* Another process's view of a store, as it was when it was opened. It writes nothing, and holds no guard up.
 */
typedef struct HgUsageFile {
    char *name;        /* its folder, printable */
    GArray *periods;   /* HgPeriod, in the order of their starts */
    bool is_successor; /* to a corrupt store, which was set aside */

    /* The rest is private. */
    sqlite3 *connection;
    char *path;
    bool at_rest; /* no guard had it open, so it is read without locks */
    struct timespec modified;
    bool has_usage;
} HgUsageFile;

/* `folder` is absolute. Errors name it. */
HgUsageFile *hg_usage_file_open(const char *folder, GError **error);
void hg_usage_file_close(HgUsageFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgUsageFile, hg_usage_file_close)

bool hg_usage_file_visit(const HgUsageFile *file, bool only_ended, HgUsageVisitor visit, void *data,
                         GError **error);
