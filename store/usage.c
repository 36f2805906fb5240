#include "store/usage.h"

#include "base/text.h"
#include "store/database.h"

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
    "  BEGIN UPDATE usage_totals SET bytes = bytes - " BYTES("old") "; END";
// clang-format on

typedef enum {
    SQL_FIND,
    SQL_PUT,
    SQL_END,
    SQL_END_DATABASE,
    SQL_EVICT,
    SQL_EXTEND_PERIOD,
    SQL_ADD_PERIOD,
    SQL_EVICT_PERIODS,
    SQL_IS_LAST_BATCH,
    SQL_SET_LAST_BATCH,
    SQL_COUNT,
} Sql;

#define IN_DATABASE " WHERE ended = 0 AND catalog = ?1 AND db = ?2"

/* A row ends after all that it holds, even if the clock was set back. */
static const char *const statements[SQL_COUNT] = {
    [SQL_FIND] = "SELECT data FROM usage" IN_DATABASE " AND name = ?3",
    [SQL_PUT] = ("INSERT INTO usage (catalog, db, name, ended, latest, data) VALUES (?1, ?2, ?3, 0, ?4, ?5)"
                 " ON CONFLICT DO UPDATE SET latest = ?4, data = ?5"),
    [SQL_END] = ("UPDATE OR IGNORE usage SET ended = latest, new_db = ?5, new_name = ?6" IN_DATABASE
                 " AND name = ?3"),
    [SQL_END_DATABASE] = "UPDATE OR IGNORE usage SET ended = max(latest, ?4)" IN_DATABASE,
    [SQL_EVICT] = ("DELETE FROM usage WHERE rowid = (SELECT rowid FROM usage ORDER BY latest LIMIT 1)"
                   " AND (SELECT bytes FROM usage_totals) > ?1 RETURNING max(latest, ended)"),
    [SQL_EXTEND_PERIOD] = ("UPDATE usage_periods SET ended = ?3 WHERE kind = ?1 AND members = ?4"
                           " AND ended BETWEEN ?2 - ?5 AND min(?2 + ?5, ?3) RETURNING 1"),
    [SQL_ADD_PERIOD] = "INSERT INTO usage_periods VALUES (?1, ?2, ?3, ?4)",
    [SQL_EVICT_PERIODS] = "DELETE FROM usage_periods WHERE ended < ?1",
    [SQL_IS_LAST_BATCH] = "SELECT batch = ?1 FROM usage_totals",
    [SQL_SET_LAST_BATCH] = "UPDATE usage_totals SET batch = ?1",
};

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

static HgSlice column(sqlite3_stmt *statement, int index)
{
    const char *data = sqlite3_column_blob(statement, index);

    return (HgSlice){data, (size_t)sqlite3_column_bytes(statement, index)};
}

/* Writing, on the store's thread. After a fault, no statement runs. */

typedef struct {
    sqlite3_stmt *prepared[SQL_COUNT];
    int code;
} Writer;

static bool step(Writer *writer, sqlite3_stmt *statement)
{
    int code = writer->code == SQLITE_OK ? sqlite3_step(statement) : writer->code;

    writer->code = code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
    return code == SQLITE_ROW;
}

/* Binds the first parameters, and gives the first column of the last row, or 0. */
static int64_t run(Writer *writer, Sql sql, const int64_t *numbers, int count)
{
    sqlite3_stmt *statement = writer->prepared[sql];
    int64_t result = 0;

    for (int i = 0; i < count; i++)
        sqlite3_bind_int64(statement, i + 1, numbers[i]);
    while (step(writer, statement))
        result = sqlite3_column_int64(statement, 0);
    sqlite3_reset(statement);
    return result;
}

static void bind_text(sqlite3_stmt *statement, int index, HgSlice text)
{
    sqlite3_bind_text(statement, index, text.data, (int)text.len, SQLITE_STATIC);
}

static sqlite3_stmt *bind_name(const Writer *writer, Sql sql, const HgName *name, int64_t time)
{
    sqlite3_stmt *statement = writer->prepared[sql];

    bind_text(statement, 1, name->catalog);
    bind_text(statement, 2, name->database);
    bind_text(statement, 3, name->table.data ? name->table : HG_LITERAL(""));
    sqlite3_bind_int64(statement, 4, time);
    return statement;
}

static void write_use(Writer *writer, const HgUse *use)
{
    HgTableUse sum = {use->first_use, use->created, .last_write = use->last_write};
    HgReader reader = {hg_slice_up_to(hg_slice_of_bytes(use->user), USER_MAX), use->address, use->reads,
                       use->last_read};
    if (use->reads)
        hg_table_use_add_reader(&sum, reader);
    else
        sum.others = reader;

    sqlite3_stmt *found = bind_name(writer, SQL_FIND, use->name, 0);
    HgTableUse stored;
    if (step(writer, found)) {
        if (hg_table_use_decode(column(found, 0), &stored))
            hg_table_use_add(&sum, &stored);
        else /* Anybody may have read it. */
            hg_reader_add(&sum.others, &(HgReader){.last_read = use->first_use});
    }
    g_autoptr(GBytes) encoded = hg_table_use_encode(&sum);
    sqlite3_reset(found);

    HgSlice data = hg_slice_of_bytes(encoded);
    sqlite3_bind_blob64(bind_name(writer, SQL_PUT, use->name, hg_table_use_latest(&sum)), 5, data.data,
                        data.len, SQLITE_STATIC);
    run(writer, SQL_PUT, NULL, 0);
}

static void write_end(Writer *writer, const HgUse *use)
{
    Sql sql = use->name->table.data ? SQL_END : SQL_END_DATABASE;
    sqlite3_stmt *statement = bind_name(writer, sql, use->name, use->last_write);

    bind_text(statement, 5, use->new_name ? use->new_name->database : HG_NO_SLICE);
    bind_text(statement, 6, use->new_name ? use->new_name->table : HG_NO_SLICE);
    run(writer, sql, NULL, 0);
}

static void write_period(Writer *writer, HgPeriod period)
{
    const int64_t values[] = {period.kind, period.began, period.ended, period.members,
                              period.kind > HG_PERIOD_STOPPED ? TROUBLE_SLACK : 0};

    if (!run(writer, SQL_EXTEND_PERIOD, values, G_N_ELEMENTS(values)))
        run(writer, SQL_ADD_PERIOD, values, G_N_ELEMENTS(values) - 1);
}

static void evict(Writer *writer, int64_t limit)
{
    int64_t until = 0;

    for (int64_t latest; (latest = run(writer, SQL_EVICT, &limit, 1));)
        until = MAX(until, latest);
    if (!until)
        return;
    run(writer, SQL_EVICT_PERIODS, &until, 1);
    write_period(writer, (HgPeriod){HG_PERIOD_FORGOTTEN, until, until, 0});
}

int hg_usage_write(sqlite3 *connection, const HgUsageBatch *batch)
{
    Writer writer = {.code = sqlite3_exec(connection, schema, NULL, NULL, NULL)};

    for (Sql sql = 0; sql < SQL_COUNT && writer.code == SQLITE_OK; sql++)
        writer.code = sqlite3_prepare_v2(connection, statements[sql], -1, &writer.prepared[sql], NULL);
    bool whole = !batch->follows || run(&writer, SQL_IS_LAST_BATCH, &batch->follows, 1);
    for (guint i = 0; i < batch->uses->len && writer.code == SQLITE_OK; i++) {
        const HgUse *use = batch->uses->pdata[i];
        if (use->name)
            write_use(&writer, use);
        else if (whole)
            write_period(&writer, use->period);
        if (use->name && use->ends)
            write_end(&writer, use);
    }
    evict(&writer, (int64_t)batch->limit);
    run(&writer, SQL_SET_LAST_BATCH, &batch->id, 1);
    for (Sql sql = 0; sql < SQL_COUNT; sql++)
        sqlite3_finalize(writer.prepared[sql]);
    return writer.code;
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
        visit(&(HgUsageRow){file, column(row, 0), column(row, 1), column(row, 2),
                            sqlite3_column_int64(row, 3), column(row, 4), column(row, 5), column(row, 6)},
              data);
    return check(file, error);
}
