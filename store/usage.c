#include "store/usage.h"

#include "base/text.h"

#include <errno.h>
#include <sys/stat.h>

#define USER_MAX 256
#define BUSY_TIMEOUT_MS 10000

/* Periods of trouble that are this close become one, which bounds their number. */
#define TROUBLE_SLACK (10 * G_TIME_SPAN_MINUTE)

/* About what a row takes, with its index entries and its share of the pages' unused room. */
#define BYTES(row)                                                                                           \
    "(96 + 3 * length(CAST(" row ".catalog || " row ".db || " row ".name AS BLOB)) + length(" row            \
    ".data) * 3 / 2)"

// clang-format off
static const char schema[] =
    "CREATE TABLE IF NOT EXISTS usage (catalog TEXT, db TEXT, name TEXT, ended INTEGER, new_db TEXT,"
    "  new_name TEXT, latest INTEGER, data BLOB, UNIQUE (ended, catalog, db, name));"
    "CREATE INDEX IF NOT EXISTS usage_eviction_order ON usage (latest);"
    "CREATE TABLE IF NOT EXISTS usage_periods (kind INTEGER, began INTEGER, ended INTEGER, members INTEGER);"
    "CREATE INDEX IF NOT EXISTS usage_period_ends ON usage_periods (kind, ended);"
    "CREATE TABLE IF NOT EXISTS usage_totals AS SELECT 0 AS bytes, 0 AS batch;"
    "CREATE TRIGGER IF NOT EXISTS usage_added AFTER INSERT ON usage"
    "  BEGIN UPDATE usage_totals SET bytes = bytes + " BYTES("new") "; END;"
    "CREATE TRIGGER IF NOT EXISTS usage_grown AFTER UPDATE OF data ON usage"
    "  WHEN length(new.data) <> length(old.data)"
    "  BEGIN UPDATE usage_totals SET bytes = bytes + " BYTES("new") " - " BYTES("old") "; END;"
    "CREATE TRIGGER IF NOT EXISTS usage_removed AFTER DELETE ON usage"
    "  BEGIN UPDATE usage_totals SET bytes = bytes - " BYTES("old") "; END;"
    /* A missing column fails only the batch here. Later it would cost the whole store, with its holds. */
    "SELECT catalog, db, name, usage.ended, new_db, new_name, latest, data, kind, began, usage_periods.ended,"
    "  members, bytes, batch FROM usage, usage_periods, usage_totals LIMIT 0";
// clang-format on

/* Their first parameters are those of hg_database_prepare. */
#define IN_DATABASE " WHERE ended = 0 AND catalog = ?1 AND db = ?2"

static const char find_row[] = "SELECT data FROM usage" IN_DATABASE " AND name = ifnull(?3, '')";
static const char put_row[] =
    "INSERT INTO usage (catalog, db, name, ended, latest, data) VALUES (?1, ?2, ifnull(?3, ''), 0, ?4, ?5)"
    " ON CONFLICT DO UPDATE SET latest = ?4, data = ?5";
static const char evict_row[] =
    "DELETE FROM usage WHERE rowid = (SELECT rowid FROM usage ORDER BY latest LIMIT 1)"
    " AND (SELECT bytes FROM usage_totals) > ?4 RETURNING max(latest, ended)";

/* A row ends after all that it holds, even if the clock was set back. */
static const char end_table[] =
    "UPDATE OR IGNORE usage SET ended = latest, new_db = ?6, new_name = ?7" IN_DATABASE " AND name = ?3";
static const char end_database[] = "UPDATE OR IGNORE usage SET ended = max(latest, ?4)" IN_DATABASE;

/* These take a period's four numbers instead, and the slack. */
static const char extend_period[] = "UPDATE usage_periods SET ended = ?3 WHERE kind = ?1 AND members = ?4"
                                    " AND ended BETWEEN ?2 - ?5 AND min(?2 + ?5, ?3) RETURNING 1";
static const char add_period[] = "INSERT INTO usage_periods VALUES (?1, ?2, ?3, ?4)";

guint hg_use_hash(gconstpointer key)
{
    const HgUse *use = key;
    guint host = 0;

    memcpy(&host, use->address.ip + sizeof use->address.ip - sizeof host, sizeof host);
    return (use->name ? use->name->hash : 0) ^ (use->user ? g_bytes_hash(use->user) : 0) ^
           GUINT32_FROM_BE(host) * 2654435761U;
}

gboolean hg_use_equal(gconstpointer a, gconstpointer b)
{
    const HgUse *one = a;
    const HgUse *other = b;

    return memcmp(one->address.ip, other->address.ip, sizeof one->address.ip) == 0 &&
           (one->name == other->name ||
            (one->name && other->name && hg_name_equal(one->name, other->name))) &&
           (one->user == other->user || (one->user && other->user && g_bytes_equal(one->user, other->user)));
}

HgUse *hg_use_copy(const HgUse *use)
{
    HgUse *copy = g_memdup2(use, sizeof *use);

    copy->name = use->name ? hg_name_ref(use->name) : NULL;
    copy->user = use->user ? g_bytes_ref(use->user) : NULL;
    copy->new_name = use->new_name ? hg_name_ref(use->new_name) : NULL;
    return copy;
}

void hg_use_free(void *data)
{
    HgUse *use = data;

    hg_name_unref(use->name);
    hg_name_unref(use->new_name);
    g_bytes_unref(use->user);
    g_free(use);
}

/* Writing, on the store's thread. */

static int64_t run(HgDatabase *database, const char *sql, int64_t number)
{
    return hg_database_finish(database,
                              hg_database_prepare(database, sql, &(HgOperation){.number = (uint64_t)number}));
}

static void write_use(HgDatabase *database, const HgUse *use)
{
    HgTableUse sum = {use->first_use, use->created, .last_write = use->last_write};
    HgReader reader = {hg_slice_up_to(hg_slice_of_bytes(use->user), USER_MAX), use->address, use->reads,
                       use->last_read};
    if (use->reads)
        hg_table_use_add_reader(&sum, reader);
    else
        hg_reader_add(&sum.others, &reader);

    HgOperation with = hg_operation_on(0, use->name, 0);
    sqlite3_stmt *found = hg_database_prepare(database, find_row, &with);
    HgTableUse stored;
    if (hg_database_next_row(database, found)) {
        if (hg_table_use_decode(hg_database_column(found, 0), &stored))
            hg_table_use_add(&sum, &stored);
        else /* Anybody may have read it. */
            hg_reader_add(&sum.others, &(HgReader){.last_read = use->first_use});
    }
    g_autoptr(GBytes) encoded = hg_table_use_encode(&sum);
    sqlite3_reset(found);

    with.number = (uint64_t)hg_table_use_latest(&sum);
    with.data = hg_slice_of_bytes(encoded);
    hg_database_finish(database, hg_database_prepare(database, put_row, &with));
}

static void write_end(HgDatabase *database, const HgUse *use)
{
    HgOperation with = hg_operation_on(0, use->name, (uint64_t)use->last_write);
    sqlite3_stmt *statement = hg_database_prepare(database, with.name.data ? end_table : end_database, &with);
    HgName next = use->new_name ? *use->new_name : (HgName){0};

    sqlite3_bind_text(statement, 6, next.database.data, (int)next.database.len, SQLITE_STATIC);
    sqlite3_bind_text(statement, 7, next.table.data, (int)next.table.len, SQLITE_STATIC);
    hg_database_finish(database, statement);
}

static bool run_on_period(HgDatabase *database, const char *sql, HgPeriod period)
{
    const int64_t values[] = {period.kind, period.began, period.ended, period.members,
                              period.kind > HG_PERIOD_STOPPED ? TROUBLE_SLACK : 0};
    sqlite3_stmt *statement = hg_database_prepare(database, sql, &(HgOperation){0});

    for (int i = 0; i < (int)G_N_ELEMENTS(values); i++)
        sqlite3_bind_int64(statement, i + 1, values[i]);
    return hg_database_finish(database, statement);
}

static void write_period(HgDatabase *database, HgPeriod period)
{
    if (!run_on_period(database, extend_period, period))
        run_on_period(database, add_period, period);
}

static void evict(HgDatabase *database, int64_t limit)
{
    int64_t until = 0;

    for (int64_t latest; (latest = run(database, evict_row, limit));)
        until = MAX(until, latest);
    if (!until)
        return;
    run(database, "DELETE FROM usage_periods WHERE ended < ?4", until);
    write_period(database, (HgPeriod){HG_PERIOD_FORGOTTEN, until, until, 0});
}

void hg_usage_write(HgDatabase *database, const HgUsageBatch *batch)
{
    hg_database_run_script(database, schema);
    bool whole = !batch->follows || run(database, "SELECT batch = ?4 FROM usage_totals", batch->follows);
    for (guint i = 0; i < batch->uses->len; i++) {
        const HgUse *use = batch->uses->pdata[i];
        if (use->name)
            write_use(database, use);
        else if (whole)
            write_period(database, use->period);
        if (use->ends)
            write_end(database, use);
    }
    evict(database, (int64_t)batch->limit);
    run(database, "UPDATE usage_totals SET batch = ?4", batch->id);
}

/* Reading. */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

/* Errors show in the check that follows. */
static sqlite3_stmt *query(const HgUsageFile *file, const char *sql)
{
    sqlite3_stmt *statement = NULL;

    sqlite3_prepare_v2(file->connection, sql, -1, &statement, NULL);
    return statement;
}

static bool fail(const HgUsageFile *file, const char *problem, GError **error)
{
    g_set_error(error, HG_STORE_ERROR, HG_STORE_ERROR_FAILED, "cannot read the store in %s: %s", file->name,
                problem);
    return false;
}

/* Whether the last statement went well, and saw the file as it was when it was opened. */
static bool check(const HgUsageFile *file, GError **error)
{
    int code = sqlite3_errcode(file->connection);
    struct stat now;

    if (file->at_rest &&
        (stat(file->path, &now) != 0 || memcmp(&now.st_mtim, &file->modified, sizeof now.st_mtim) != 0))
        return fail(file, "a guard began to write it meanwhile. Try again", error);
    return code == SQLITE_ROW || code == SQLITE_DONE || fail(file, sqlite3_errmsg(file->connection), error);
}

static bool has_file(const HgUsageFile *file, const char *suffix)
{
    g_autofree char *path = g_strconcat(file->path, suffix, NULL);

    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool begin_reading(HgUsageFile *file, GError **error)
{
    struct stat status;

    if (stat(file->path, &status) != 0)
        return fail(file, g_strerror(errno), error);
    file->modified = status.st_mtim;
    file->is_successor = has_file(file, ".corrupt");
    /* Where there is no write-ahead log, even a reader would make one, unless it takes the file for fixed. */
    file->at_rest = !has_file(file, "-wal");
    g_autofree char *escaped = g_uri_escape_string(file->path, "/", FALSE);
    g_autofree char *uri = g_strconcat("file://", escaped, file->at_rest ? "?immutable=1" : "", NULL);
    int flags = SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    if (sqlite3_open_v2(uri, &file->connection, flags, NULL) != SQLITE_OK)
        return check(file, error);

    sqlite3_busy_timeout(file->connection, BUSY_TIMEOUT_MS);
    sqlite3_exec(file->connection, "BEGIN", NULL, NULL, NULL);
    g_autoptr(sqlite3_stmt) row = query(
        file,
        "SELECT user_version, (SELECT 1 FROM sqlite_master WHERE name = 'usage') FROM pragma_user_version");
    if (!row || sqlite3_step(row) != SQLITE_ROW)
        return check(file, error);
    file->has_usage = sqlite3_column_int(row, 1);
    return sqlite3_column_int(row, 0) <= HG_STORE_FORMAT ||
           fail(file, "a later version of hms-guard wrote it", error);
}

static bool read_periods(HgUsageFile *file, GError **error)
{
    g_autoptr(sqlite3_stmt) row =
        query(file, "SELECT kind, began, ended, members FROM usage_periods ORDER BY began, kind");

    while (row && sqlite3_step(row) == SQLITE_ROW) {
        HgPeriod period = {(HgPeriodKind)sqlite3_column_int(row, 0), sqlite3_column_int64(row, 1),
                           sqlite3_column_int64(row, 2), (unsigned)sqlite3_column_int(row, 3)};
        if (period.kind < HG_PERIOD_KINDS && period.began >= 0 && period.ended >= period.began)
            g_array_append_val(file->periods, period);
    }
    return check(file, error);
}

HgUsageFile *hg_usage_file_open(const char *folder, GError **error)
{
    g_autoptr(HgUsageFile) file = g_new(HgUsageFile, 1);

    *file = (HgUsageFile){hg_printable(folder), g_array_new(FALSE, FALSE, sizeof(HgPeriod)),
                          .path = g_build_filename(folder, HG_STORE_FILE, NULL)};
    return begin_reading(file, error) && (!file->has_usage || read_periods(file, error))
               ? g_steal_pointer(&file)
               : NULL;
}

void hg_usage_file_close(HgUsageFile *file)
{
    sqlite3_close(file->connection);
    g_array_unref(file->periods);
    g_free(file->name);
    g_free(file->path);
    g_free(file);
}

#define ROWS "SELECT catalog, db, name, ended, new_db, new_name, data FROM usage"

bool hg_usage_file_visit(const HgUsageFile *file, bool only_ended, HgUsageVisitor visit, void *data,
                         GError **error)
{
    if (!file->has_usage)
        return true;
    g_autoptr(sqlite3_stmt) row = query(file, only_ended ? ROWS " WHERE ended > 0" : ROWS);
    while (row && sqlite3_step(row) == SQLITE_ROW)
        visit(&(HgUsageRow){file, hg_database_column(row, 0), hg_database_column(row, 1),
                            hg_database_column(row, 2), sqlite3_column_int64(row, 3),
                            hg_database_column(row, 4), hg_database_column(row, 5),
                            hg_database_column(row, 6)},
              data);
    return check(file, error);
}
