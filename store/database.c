#include "store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_BYTES 4096

/* The log is emptied at this many pages, or at an eighth of a small store's limit. Twice that is kept free.
 */
#define LOG_PAGES_MAX 1000

/* A commit waits for each page that it changes. So a table's row is written at most once a minute, and the
 * few writes in flight have no index. A history is from before a gap if its generation is not the store's. */
static const char schema[] =
    "CREATE TABLE store (generation INTEGER NOT NULL, running_since_boot, position BLOB);"
    "INSERT INTO store VALUES (1, NULL, NULL);"
    "CREATE TABLE named_values (name TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE tables (id INTEGER PRIMARY KEY, catalog TEXT, db TEXT, name TEXT, minute INTEGER,"
    "  generation INTEGER DEFAULT 0, dropped INTEGER DEFAULT 0, damage BLOB, UNIQUE (catalog, db, name));"
    "CREATE INDEX eviction_order ON tables (damage IS NOT NULL, minute);"
    "CREATE TABLE histories (id INTEGER PRIMARY KEY, last_seen INTEGER, size INTEGER, data BLOB);"
    "CREATE TABLE pairs (id INTEGER, number INTEGER, data BLOB, PRIMARY KEY (id, number)) WITHOUT ROWID;"
    "CREATE TABLE writes (id INTEGER, number INTEGER PRIMARY KEY, data BLOB);"
    "CREATE TRIGGER forget AFTER DELETE ON tables BEGIN DELETE FROM histories WHERE id = old.id;"
    "  DELETE FROM pairs WHERE id = old.id; DELETE FROM writes WHERE id = old.id; END;"
    "CREATE TRIGGER cross_gap AFTER UPDATE OF generation ON tables WHEN old.generation <> new.generation"
    "  BEGIN DELETE FROM pairs WHERE id = old.id; END;"
    "PRAGMA user_version = " G_STRINGIFY(HG_STORE_FORMAT);

/* A statement's parameters are an operation's catalog, database, name, number and data, and the minute. */
#define NAMED " catalog = ?1 AND db = ?2 AND name = ?3 "
#define ID "(SELECT id FROM tables WHERE" NAMED ")"
#define GENERATION "(SELECT generation FROM store)"

/* SQLite overwrites a row that keeps its size. For any other it frees the overflow pages and takes new ones.
 */
#define PADDED "CAST(?5 || zeroblob(iif(length(?5) < 4000, 0, -length(?5) & 1023)) AS BLOB)"

static const char *const statements[HG_OPERATION_COUNT][2] = {
    [HG_OPERATION_HISTORY] =
        {"INSERT INTO tables (catalog, db, name, minute, generation)"
         " VALUES (?1, ?2, ?3, ?6, " GENERATION ") ON CONFLICT DO UPDATE"
         " SET minute = excluded.minute, generation = excluded.generation, dropped = 0, damage = NULL"
         " WHERE minute <> excluded.minute OR generation <> excluded.generation"
         " OR dropped OR damage NOT NULL",
         "INSERT INTO histories VALUES (" ID ", ?4, length(?5), " PADDED ") ON CONFLICT DO UPDATE"
         " SET last_seen = ?4, size = excluded.size, data = excluded.data"},
    [HG_OPERATION_DAMAGE] = {"UPDATE tables SET damage = ?5 WHERE" NAMED},
    [HG_OPERATION_PAIR] = {"REPLACE INTO pairs SELECT id, ?4, ?5 FROM tables WHERE" NAMED},
    [HG_OPERATION_EXPIRE_PAIRS] = {"DELETE FROM pairs WHERE id = " ID " AND number < ?4"},
    [HG_OPERATION_WRITE] = {"INSERT OR IGNORE INTO tables (catalog, db, name, minute)"
                            " VALUES (?1, ?2, ?3, ?6)",
                            "REPLACE INTO writes VALUES (" ID ", ?4, ?5)"},
    [HG_OPERATION_WRITE_ENDED] = {"DELETE FROM writes WHERE number = ?4"},
    [HG_OPERATION_DROP_DATABASE] = {"UPDATE tables SET dropped = 1, damage = NULL"
                                    " WHERE catalog = ?1 AND db = ?2"},
    [HG_OPERATION_GAP] = {"UPDATE store SET generation = generation + 1"},
    [HG_OPERATION_VALUE] = {"REPLACE INTO named_values VALUES (?3, ?5)"},
};

/* Each row is an operation's data, number, name, database and catalog, as far as it goes. */
typedef struct {
    HgOperationKind kind;
    const char *sql;
} Query;

#define BEFORE_GAP " (generation <> " GENERATION " OR ?4) "

static const Query table_queries[] = {
    {HG_OPERATION_HISTORY, "SELECT substr(data, 1, size), last_seen FROM histories WHERE id = " ID},
    {HG_OPERATION_PAIR, "SELECT data, number FROM pairs"
                        " WHERE id = (SELECT id FROM tables WHERE" NAMED "AND NOT" BEFORE_GAP ") ORDER BY 2"},
    {HG_OPERATION_GAP, "SELECT '' FROM tables WHERE" NAMED "AND" BEFORE_GAP},
    {HG_OPERATION_WRITE, "SELECT data, number FROM writes WHERE id = " ID " ORDER BY 2"},
    {HG_OPERATION_DROP_DATABASE, "SELECT '' FROM tables WHERE" NAMED "AND dropped"},
    {0},
};

static const Query summary_queries[] = {
    {HG_OPERATION_VALUE, "SELECT data, 0, name FROM named_values"},
    {HG_OPERATION_DAMAGE, "SELECT damage, 0, name, db, catalog FROM tables WHERE (damage IS NOT NULL) = 1"},
    {0},
};

static const char evict_one[] =
    "DELETE FROM tables WHERE id ="
    " (SELECT id FROM tables ORDER BY damage IS NOT NULL, minute LIMIT 1) RETURNING 1";

static const HgOperation no_parameters;

struct HgDatabase {
    sqlite3 *connection;
    GHashTable *prepared; /* by the address of the text */
    GError *fault;        /* the first since the last was reported */
    int64_t file_pages_max;
    int log_pages_max;
    int log_pages;
    char *path;
    HgDatabaseStats stats;
};

bool hg_store_fail(GError **error, int cause)
{
    bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;

    g_set_error_literal(error, HG_STORE_ERROR, full ? HG_STORE_ERROR_FULL : HG_STORE_ERROR_FAILED,
                        g_strerror(cause));
    return false;
}

static void check(HgDatabase *database, int code)
{
    if (code == SQLITE_OK || code == SQLITE_DONE || code == SQLITE_ROW || database->fault)
        return;
    int cause = code == SQLITE_FULL ? ENOSPC : 0;
    /* sqlite3_system_errno does not know why a commit failed. */
    if (code == SQLITE_IOERR || code == SQLITE_CANTOPEN)
        cause = errno;
    bool corrupt = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    if (cause)
        hg_store_fail(&database->fault, cause);
    else
        g_set_error_literal(
            &database->fault, HG_STORE_ERROR, corrupt ? HG_STORE_ERROR_CORRUPT : HG_STORE_ERROR_FAILED,
            sqlite3_errcode(database->connection) == code ? sqlite3_errmsg(database->connection)
                                                          : sqlite3_errstr(code));
}

static bool report(HgDatabase *database, GError **error)
{
    if (!database->fault)
        return true;
    g_propagate_error(error, g_steal_pointer(&database->fault));
    return false;
}

void hg_database_run_script(HgDatabase *database, const char *sql)
{
    if (!database->fault)
        check(database, sqlite3_exec(database->connection, sql, NULL, NULL, NULL));
}

/* Parameters that a statement lacks are refused, which does no harm. */
sqlite3_stmt *hg_database_prepare(HgDatabase *database, const char *sql, const HgOperation *with)
{
    sqlite3_stmt *statement = g_hash_table_lookup(database->prepared, sql);

    if (!statement && !database->fault) {
        int code = sqlite3_prepare_v2(database->connection, sql, -1, &statement, NULL);
        /* The file lacks a table or a column of its own format. */
        check(database, code == SQLITE_ERROR ? SQLITE_CORRUPT : code);
        g_hash_table_insert(database->prepared, (char *)sql, statement);
    }
    if (database->fault)
        return NULL;
    const HgSlice texts[] = {with->catalog, with->database, with->name};
    for (int i = 0; i < (int)G_N_ELEMENTS(texts); i++)
        sqlite3_bind_text(statement, i + 1, texts[i].data, (int)texts[i].len, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 4, (int64_t)with->number);
    sqlite3_bind_blob64(statement, 5, with->data.data, with->data.len, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 6, g_get_real_time() / G_TIME_SPAN_MINUTE);
    return statement;
}

bool hg_database_next_row(HgDatabase *database, sqlite3_stmt *statement)
{
    errno = 0;
    int code = statement ? sqlite3_step(statement) : SQLITE_DONE;

    check(database, code);
    if (code != SQLITE_ROW)
        sqlite3_reset(statement);
    return code == SQLITE_ROW;
}

int64_t hg_database_finish(HgDatabase *database, sqlite3_stmt *statement)
{
    int64_t result = 0;

    while (hg_database_next_row(database, statement))
        result = sqlite3_column_int64(statement, 0);
    return result;
}

static int64_t run(HgDatabase *database, const char *sql, const HgOperation *with)
{
    return hg_database_finish(database, hg_database_prepare(database, sql, with));
}

HgSlice hg_database_column(sqlite3_stmt *statement, int index)
{
    const char *data = sqlite3_column_blob(statement, index);

    return (HgSlice){data, (size_t)sqlite3_column_bytes(statement, index)};
}

void hg_database_begin(HgDatabase *database, bool writes)
{
    run(database, writes ? "BEGIN IMMEDIATE" : "BEGIN", &no_parameters);
}

bool hg_database_end(HgDatabase *database, GError **error)
{
    run(database, "COMMIT", &no_parameters);
    if (database->fault)
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    return report(database, error);
}

void hg_database_apply(HgDatabase *database, HgSlice change)
{
    HgCoder reader = hg_coder_open(change);

    for (HgOperation operation; hg_change_next(&reader, &operation);) {
        for (size_t i = 0; i < G_N_ELEMENTS(statements[0]) && statements[operation.kind][i]; i++)
            run(database, statements[operation.kind][i], &operation);
    }
}

void hg_database_mark_gap(HgDatabase *database)
{
    run(database, statements[HG_OPERATION_GAP][0], &no_parameters);
}

GBytes *hg_database_load(HgDatabase *database, const HgName *name, bool after_gap)
{
    HgCoder loaded = hg_coder_new();
    HgOperation with = no_parameters;

    if (name)
        with = hg_operation_on(0, name, after_gap);
    for (const Query *query = name ? table_queries : summary_queries; query->sql; query++) {
        for (sqlite3_stmt *row = hg_database_prepare(database, query->sql, &with);
             hg_database_next_row(database, row);)
            hg_change_add(&loaded,
                          (HgOperation){query->kind, hg_database_column(row, 4), hg_database_column(row, 3),
                                        hg_database_column(row, 2), (uint64_t)sqlite3_column_int64(row, 1),
                                        hg_database_column(row, 0)});
    }
    return hg_coder_seal(&loaded);
}

GBytes *hg_database_position(HgDatabase *database)
{
    sqlite3_stmt *row = hg_database_prepare(database, "SELECT position FROM store LIMIT 1", &no_parameters);
    GBytes *position = NULL;

    while (hg_database_next_row(database, row)) {
        HgSlice bytes = hg_database_column(row, 0);
        position = bytes.len ? g_bytes_new(bytes.data, bytes.len) : NULL;
    }
    return position;
}

void hg_database_set_position(HgDatabase *database, HgSlice position)
{
    run(database, "UPDATE store SET position = ?5", &(HgOperation){.data = position});
}

static int64_t count_pages(HgDatabase *database)
{
    return run(database, "PRAGMA page_count", &no_parameters);
}

static void measure(HgDatabase *database)
{
    g_autofree char *log = g_strconcat(database->path, "-wal", NULL);
    struct stat file;

    database->stats.bytes = stat(database->path, &file) == 0 ? (uint64_t)file.st_size : 0;
    database->stats.bytes += stat(log, &file) == 0 ? (uint64_t)file.st_size : 0;
}

/* The file grows only at a checkpoint, so that is when it must fit. */
static bool checkpoint(HgDatabase *database, GError **error)
{
    if (count_pages(database) > database->file_pages_max) {
        hg_database_begin(database, true);
        while (count_pages(database) - run(database, "PRAGMA freelist_count", &no_parameters) >
                   database->file_pages_max &&
               run(database, evict_one, &no_parameters))
            database->stats.evictions++;
        run(database, "PRAGMA incremental_vacuum", &no_parameters);
        if (!hg_database_end(database, error))
            return false;
    }
    database->log_pages = 0;
    run(database, "PRAGMA wal_checkpoint(PASSIVE)", &no_parameters);
    measure(database);
    return report(database, error);
}

bool hg_database_tidy(HgDatabase *database, GError **error)
{
    if (database->log_pages < database->log_pages_max)
        return false;
    checkpoint(database, error);
    return true;
}

/* In place of SQLite's own checkpoints, for which a commit would wait. */
static int note_log_length(void *data, sqlite3 *connection G_GNUC_UNUSED, const char *name G_GNUC_UNUSED,
                           int pages)
{
    ((HgDatabase *)data)->log_pages = pages;
    return SQLITE_OK;
}

/* Only checkpoints are synced, so the last changes may not have outlasted a crash of the host. */
static HgLastStop note_start(HgDatabase *database)
{
    g_autofree char *boot = NULL;
    g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, NULL, NULL);
    HgOperation with = {.name = hg_slice_of(boot ? boot : "")};
    bool abrupt = run(database, "SELECT running_since_boot NOT NULL FROM store", &with);

    if (run(database, "SELECT running_since_boot <> ?3 FROM store", &with))
        hg_database_mark_gap(database);
    run(database, "UPDATE store SET running_since_boot = ?3", &with);
    return abrupt ? HG_LAST_STOP_ABRUPT : HG_LAST_STOP_ORDERLY;
}

static bool set_up(HgDatabase *database, HgLastStop *last_stop, GError **error)
{
    g_autofree char *log_limit =
        g_strdup_printf("PRAGMA journal_size_limit = %d", 2 * database->log_pages_max * PAGE_BYTES);
    int64_t format = run(database, "PRAGMA user_version", &no_parameters);

    if (format > HG_STORE_FORMAT) {
        g_set_error(error, HG_STORE_ERROR, HG_STORE_ERROR_NEWER,
                    "a later version of hms-guard wrote it, in format %d, and this one reads format %d",
                    (int)format, HG_STORE_FORMAT);
        return false;
    }
    if (format < 1)
        hg_database_run_script(database, "PRAGMA synchronous = OFF; PRAGMA page_size = " G_STRINGIFY(
                                             PAGE_BYTES) "; PRAGMA auto_vacuum = INCREMENTAL");
    hg_database_run_script(
        database, "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY");
    hg_database_run_script(database, log_limit);
    sqlite3_wal_hook(database->connection, note_log_length, database);

    hg_database_begin(database, true);
    if (format < 1)
        hg_database_run_script(database, schema);
    *last_stop = note_start(database);
    if (format < 1)
        *last_stop = HG_LAST_STOP_NONE;
    run(database, "COMMIT", &no_parameters);
    hg_database_run_script(database, "PRAGMA synchronous = NORMAL");
    measure(database);
    /* The limit may have been lowered. */
    if (count_pages(database) > database->file_pages_max)
        database->log_pages = database->log_pages_max;
    return report(database, error);
}

static void finalize(gpointer statement)
{
    sqlite3_finalize(statement);
}

HgDatabase *hg_database_open(const char *folder, size_t limit, HgLastStop *last_stop, GError **error)
{
    HgDatabase *database = g_new0(HgDatabase, 1);

    database->path = g_build_filename(folder, HG_STORE_FILE, NULL);
    database->prepared = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    database->log_pages_max = (int)MIN(LOG_PAGES_MAX, limit / PAGE_BYTES / 8);
    database->file_pages_max = (int64_t)(limit / PAGE_BYTES) - 2 * (int64_t)database->log_pages_max;

    /* SQLite would let everyone read it. Its other files get this one's rights. */
    int fd = open(database->path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 || close(fd) != 0)
        hg_store_fail(&database->fault, errno);
    else
        check(database, sqlite3_open_v2(database->path, &database->connection,
                                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    /* Another program that locks the file is a stall like any other. */
    if (!database->fault)
        sqlite3_busy_timeout(database->connection, G_MAXINT);
    if (report(database, error) && set_up(database, last_stop, error))
        return database;
    hg_database_close(database, false);
    return NULL;
}

void hg_database_close(HgDatabase *database, bool orderly)
{
    /* The log is replayed in order, so after a reboot whoever finds this finds all that came before. */
    if (orderly && checkpoint(database, NULL))
        hg_database_run_script(database, "UPDATE store SET running_since_boot = NULL");
    g_clear_error(&database->fault);
    g_hash_table_unref(database->prepared);
    sqlite3_close(database->connection);
    g_free(database->path);
    g_free(database);
}

void hg_database_set_aside(const char *folder)
{
    static const char *const endings[] = {"-wal", "-shm", ""};

    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        g_autofree char *from = g_strconcat(folder, "/" HG_STORE_FILE, endings[i], NULL);
        g_autofree char *to = g_strconcat(folder, "/" HG_STORE_FILE ".corrupt", endings[i], NULL);
        unlink(to);
        (void)rename(from, to);
    }
}

HgDatabaseStats hg_database_stats(const HgDatabase *database)
{
    return database->stats;
}
