#include "base/log.h"

#include "base/spool.h"
#include "base/text.h"
#include "base/time.h"

#include <event2/event.h>
#include <unistd.h>

#define CAPACITY ((size_t)1024 * 1024)
#define FLUSH_TIMEOUT HG_MILLISECONDS(5000)

/* Past this many kinds of failure, the one that has been absent for longest is forgotten. */
#define KINDS_MAX 1024

typedef struct {
    char *kind;
    char *line; /* the latest */
    uint64_t repeats;
    int64_t since; /* when it was last logged */
    bool recent;   /* it has occurred since hg_log_counts */
    GList link;
} Failure;

/* These are one for the process, as its standard error is. */
static HgSpool *spool;
static guint handler;
static struct {
    GMutex lock;
    GHashTable *by_kind;
    GQueue by_time;
} failures;

static void write_count(Failure *failure)
{
    if (failure->repeats == 0)
        return;
    g_warning("%" G_GUINT64_FORMAT " more time%s since %s: %s", failure->repeats, hg_plural(failure->repeats),
              hg_time_text(failure->since).text, failure->line);
    failure->repeats = 0;
    failure->since = g_get_real_time();
}

static void forget(Failure *failure)
{
    write_count(failure);
    g_hash_table_remove(failures.by_kind, failure->kind);
    g_queue_unlink(&failures.by_time, &failure->link);
    g_free(failure->kind);
    g_free(failure->line);
    g_free(failure);
}

void hg_log_failure(const char *kind, const char *format, ...)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&failures.lock);
    va_list arguments;

    va_start(arguments, format);
    char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!kind)
        kind = line;
    if (!failures.by_kind)
        failures.by_kind = g_hash_table_new(g_str_hash, g_str_equal);

    Failure *failure = g_hash_table_lookup(failures.by_kind, kind);
    if (failure) {
        failure->repeats++;
        g_queue_unlink(&failures.by_time, &failure->link);
    } else {
        if (failures.by_time.length == KINDS_MAX)
            forget(failures.by_time.head->data);
        failure = g_new(Failure, 1);
        *failure = (Failure){.kind = g_strdup(kind), .since = g_get_real_time(), .link.data = failure};
        g_hash_table_insert(failures.by_kind, failure->kind, failure);
        g_warning("%s", line);
    }
    g_free(failure->line);
    failure->line = line;
    failure->recent = true;
    g_queue_push_tail_link(&failures.by_time, &failure->link);
}

void hg_log_recovered(const char *prefix)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&failures.lock);

    for (GList *link = failures.by_time.head, *next = NULL; link; link = next) {
        next = link->next;
        if (g_str_has_prefix(((Failure *)link->data)->kind, prefix))
            forget(link->data);
    }
}

void hg_log_counts(void)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&failures.lock);

    for (GList *link = failures.by_time.head, *next = NULL; link; link = next) {
        Failure *failure = link->data;
        next = link->next;
        write_count(failure);
        if (failure->recent)
            failure->recent = false;
        else
            forget(failure);
    }
}

static void on_message(const char *domain G_GNUC_UNUSED, GLogLevelFlags level, const char *message,
                       gpointer data G_GNUC_UNUSED)
{
    g_autoptr(GString) line = g_string_new(NULL);

    g_string_printf(line, "%s hms-guard: %s", hg_time_text(g_get_real_time()).text,
                    level & G_LOG_LEVEL_WARNING ? "warning: " : "");
    hg_text_append(line, hg_slice_of(message));
    g_string_append_c(line, '\n');
    hg_spool_add(spool, hg_slice_of_string(line));
}

static void on_libevent_message(int severity, const char *message)
{
    if (severity >= EVENT_LOG_WARN)
        hg_log_failure(NULL, "libevent: %s", message);
}

void hg_log_start(void)
{
    spool = hg_spool_adopt(NULL, STDERR_FILENO, CAPACITY);
    handler = g_log_set_handler(G_LOG_DOMAIN, G_LOG_LEVEL_MESSAGE | G_LOG_LEVEL_WARNING, on_message, NULL);
    event_set_log_callback(on_libevent_message);
}

void hg_log_stop(void)
{
    hg_log_recovered("");
    g_log_remove_handler(G_LOG_DOMAIN, handler);
    hg_spool_close(g_steal_pointer(&spool), FLUSH_TIMEOUT);
}
