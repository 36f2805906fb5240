#include "store/store.h"

#include "base/log.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define QUEUE_BYTES_MAX ((size_t)32 << 20)
#define BATCH_BYTES_MAX ((size_t)64 << 10)
#define OWNER_POLL HG_MILLISECONDS(20)
#define REOPEN_INTERVAL HG_MILLISECONDS(5000)

typedef enum {
    JOB_CHANGE,
    JOB_GAP,
    JOB_LOAD,
    JOB_TASK,
    JOB_CLOSE,
    JOB_END, /* of the thread */
} JobKind;

/* The loop owns it, and lends it to the thread until that has reported it done. */
typedef struct {
    JobKind kind;
    uint64_t sequence;
    int64_t queued;
    size_t size;
    GBytes *bytes;    /* a change, or what a load has found */
    GBytes *position; /* these may be NULL */
    HgName *name;
    HgStoreTask task;
} Job;

/* What the thread tells the loop. It never logs, since on a hung disk it can outlive the log. */
typedef struct {
    HgStoreStatus status; /* but for the counters, the lag and a stall */
    unsigned done;        /* so many more jobs */
    bool succeeded;
    GBytes *position; /* of a file that it has opened */
    GError *error;
    const char *fault; /* what goes before and after that in the log */
    const char *consequence;
} Report;

/* Why the store may lack changes that clients were told of. */
enum {
    DOUBT_LOST = 1 << 0,    /* some could not be stored, and the store does not say so yet */
    DOUBT_STALLED = 1 << 1, /* calls have stopped waiting for them */
};

struct HgStore {
    char *folder;
    size_t limit;
    GAsyncQueue *todo;
    GAsyncQueue *reports;
    int progress_fd;
    gint closing; /* these two are atomic */
    guint doubts;
    bool orderly;
    GMutex owner_lock;
    int owner_fd; /* -1 unless this guard owns the store */

    /* The loop's own. */
    GThread *thread;
    GThreadPool *recorder; /* records a stall, which the thread cannot */
    char *title;           /* for the log */
    HgStoreLoaded loaded;
    void *data;
    GQueue jobs; /* that are not collected */
    size_t queued_bytes;
    uint64_t last_sequence;
    HgStoreStatus status;
    int64_t state_since;
    GBytes *position;
    bool started; /* failures to open now go to the log */
    GError *start_error;

    /* The thread's own. */
    HgDatabase *database;
    int64_t next_try;
    Report next;
};

/* The file `owner`. Its lock says which guard owns the store. Its length is 1 if there is no doubt, and else
 * 0. A length can be set on a full disk, and on a stalled one it is still set after the process was killed.
 */

static void set_doubt(HgStore *store, guint doubt, bool holds)
{
    if (holds)
        g_atomic_int_or(&store->doubts, doubt);
    else
        g_atomic_int_and(&store->doubts, ~doubt);
}

static bool has_lost_changes(HgStore *store)
{
    return g_atomic_int_get(&store->doubts) & DOUBT_LOST;
}

/* For any thread but the loop's. */
static void record_doubts(gpointer data, gpointer unused G_GNUC_UNUSED)
{
    HgStore *store = data;

    g_mutex_lock(&store->owner_lock);
    /* A file system that refuses even this has failed. It comes back with a reboot, which the store sees. */
    G_GNUC_UNUSED bool recorded =
        store->owner_fd >= 0 && ftruncate(store->owner_fd, !g_atomic_int_get(&store->doubts));
    g_mutex_unlock(&store->owner_lock);
}

static void set_owner(HgStore *store, int fd)
{
    g_mutex_lock(&store->owner_lock);
    if (store->owner_fd >= 0)
        close(store->owner_fd);
    store->owner_fd = fd;
    g_mutex_unlock(&store->owner_lock);
}

/* False with no error if another guard owns the store. */
static bool acquire(HgStore *store, GError **error)
{
    g_autofree char *path = g_build_filename(store->folder, "owner", NULL);

    if (store->owner_fd >= 0)
        return true;
    /* The folder may have been restored or mounted with wider rights. */
    if (g_mkdir_with_parents(store->folder, S_IRWXU) != 0 || chmod(store->folder, S_IRWXU) != 0)
        return hg_store_fail(error, errno);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return hg_store_fail(error, errno);
    if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            hg_store_fail(error, errno);
        close(fd);
        return false;
    }
    if (lseek(fd, 0, SEEK_END) <= 0)
        set_doubt(store, DOUBT_LOST, true);
    set_owner(store, fd);
    return true;
}

/* The thread. */

static void send_report(HgStore *store)
{
    if (store->database)
        store->next.status.database = hg_database_stats(store->database);
    g_async_queue_push(store->reports, g_memdup2(&store->next, sizeof store->next));
    store->next = (Report){.status = store->next.status};
    eventfd_write(store->progress_fd, 1);
}

static bool is_corrupt(const GError *error)
{
    return error && error->code == HG_STORE_ERROR_CORRUPT;
}

/* Sends a report with `error`, which it takes, and which may be NULL. A corrupt file is set aside. */
static void report_with(HgStore *store, GError *error, const char *fault, const char *consequence)
{
    if (is_corrupt(error)) {
        if (store->database)
            hg_database_close(g_steal_pointer(&store->database), false);
        hg_database_set_aside(store->folder);
        store->next_try = 0;
        fault = "is corrupt";
        consequence = "It was set aside as " HG_STORE_FILE ".corrupt, and an empty one takes its place.";
    }
    store->next.error = error;
    store->next.fault = fault;
    store->next.consequence = consequence;
    send_report(store);
}

static void set_lost(HgStore *store, bool lost)
{
    set_doubt(store, DOUBT_LOST, lost);
    record_doubts(store, NULL);
}

static bool is_change(const Job *job)
{
    return job->kind == JOB_CHANGE || job->kind == JOB_GAP;
}

static void run_job(HgStore *store, Job *job, bool lost)
{
    if (job->kind == JOB_LOAD)
        job->bytes = hg_database_load(store->database, job->name, lost);
    else if (job->kind == JOB_TASK)
        job->task.run(store->database, job->task.data);
    else if (job->kind == JOB_GAP)
        hg_database_mark_gap(store->database);
    else
        hg_database_apply(store->database, hg_slice_of_bytes(job->bytes));
    if (job->position)
        hg_database_set_position(store->database, hg_slice_of_bytes(job->position));
}

static Job *take_change(HgStore *store)
{
    Job *job = g_async_queue_try_pop(store->todo);

    if (job && !is_change(job))
        g_async_queue_push_front(store->todo, g_steal_pointer(&job));
    store->next.done += job != NULL;
    return job;
}

/* Runs the job, if any, and with a change those that follow it, in one transaction. One that writes also
 * marks the gap that lost changes have left. */
static bool transact(HgStore *store, Job *job, GError **error)
{
    bool writes = !job || job->kind != JOB_LOAD;
    bool lost = has_lost_changes(store);

    hg_database_begin(store->database, writes);
    if (writes && lost)
        hg_database_mark_gap(store->database);
    for (size_t bytes = 0; job; job = is_change(job) && bytes < BATCH_BYTES_MAX ? take_change(store) : NULL) {
        run_job(store, job, lost);
        bytes += job->size;
    }
    if (!hg_database_end(store->database, error))
        return false;
    if (writes && lost)
        set_lost(store, false);
    return true;
}

/* Gives whether the last owner is known to have left no write in a server. */
static bool open_file(HgStore *store, GError **error)
{
    HgLastStop last_stop = HG_LAST_STOP_ABRUPT;
    bool doubted = has_lost_changes(store);

    store->database = hg_database_open(store->folder, store->limit, &last_stop, error);
    if (!store->database)
        return false;
    g_autoptr(GBytes) position = hg_database_position(store->database);
    if (!transact(store, NULL, error)) {
        hg_database_close(g_steal_pointer(&store->database), false);
        return false;
    }
    store->next.position = g_steal_pointer(&position);
    return last_stop == HG_LAST_STOP_NONE || (last_stop == HG_LAST_STOP_ORDERLY && !doubted);
}

/* Waits for as long as another guard owns it. */
static void open_store(HgStore *store)
{
    HgStoreStatus *status = &store->next.status;
    GError *error = NULL;

    while (!acquire(store, &error) && !error) {
        if (status->state != HG_STORE_WAITING) {
            *status = (HgStoreStatus){.state = HG_STORE_WAITING};
            send_report(store);
        }
        g_usleep(OWNER_POLL);
        if (g_atomic_int_get(&store->closing))
            return;
    }
    store->next_try = g_get_monotonic_time() + REOPEN_INTERVAL;
    bool orderly = !error && open_file(store, &error);
    if (is_corrupt(error)) {
        report_with(store, g_steal_pointer(&error), NULL, NULL);
        open_file(store, &error);
    }
    status->state = error ? HG_STORE_FAILED : HG_STORE_OPEN;
    status->failing = error != NULL;
    status->follows_orderly_stop = orderly;
    report_with(store, error, "cannot be opened", "The guard remembers only in memory.");
}

static void reopen_if_due(HgStore *store)
{
    if (!store->database && !g_atomic_int_get(&store->closing) && g_get_monotonic_time() >= store->next_try)
        open_store(store);
}

static void close_store(HgStore *store)
{
    if (store->database)
        hg_database_close(g_steal_pointer(&store->database), store->orderly);
    /* It has caught up, though the loop may never hear of that. */
    set_doubt(store, DOUBT_STALLED, false);
    record_doubts(store, NULL);
    set_owner(store, -1);
    store->next.status.state = HG_STORE_CLOSED;
    send_report(store);
}

static void do_job(HgStore *store, Job *job)
{
    GError *error = NULL;

    store->next.succeeded = store->database && transact(store, job, &error);
    if (is_change(job) && !store->next.succeeded)
        set_lost(store, true);
    if (is_change(job) && store->next.status.state == HG_STORE_OPEN)
        store->next.status.failing = !store->next.succeeded;
    report_with(store, g_steal_pointer(&error),
                job->kind == JOB_LOAD ? "cannot be read" : "cannot be written",
                "Traffic goes on. What the guard does not have in memory counts as forgotten.");
    if (store->database && hg_database_tidy(store->database, &error))
        report_with(store, error, "cannot be tidied", "Its write-ahead log grows meanwhile.");
}

static void *run_thread(void *data)
{
    HgStore *store = data;

    open_store(store);
    for (Job *job; (job = g_async_queue_pop(store->todo))->kind != JOB_END; reopen_if_due(store)) {
        reopen_if_due(store);
        store->next.done = 1;
        if (job->kind == JOB_CLOSE)
            close_store(store);
        else
            do_job(store, job);
    }
    return NULL;
}

/* The loop. */

HgStore *hg_store_new(const char *folder, size_t limit, HgStoreLoaded loaded, void *data)
{
    HgStore *store = g_new(HgStore, 1);
    g_autofree char *shown = hg_printable(folder);

    *store = (HgStore){g_strdup(folder), limit, g_async_queue_new(), g_async_queue_new(), .owner_fd = -1};
    store->progress_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    store->title = g_strconcat("the store in ", shown, NULL);
    store->loaded = loaded;
    store->data = data;
    g_mutex_init(&store->owner_lock);
    store->recorder = g_thread_pool_new(record_doubts, NULL, 1, TRUE, NULL);
    store->thread = g_thread_new("store", run_thread, store);
    return store;
}

void hg_store_set_stalled(HgStore *store, bool stalled)
{
    if (stalled == store->status.stalled)
        return;
    store->status.stalled = stalled;
    set_doubt(store, DOUBT_STALLED, stalled);
    if (!g_thread_pool_unprocessed(store->recorder))
        g_thread_pool_push(store->recorder, store, NULL);
    if (!stalled)
        return;
    store->status.stalls++;
    hg_log_failure(NULL,
                   "%s does not keep up, so calls go on without it until it has caught up. The limit is "
                   "audit-wait. Is its disk slow or stalled?",
                   store->title);
}

static void clear_job(Job *job, bool succeeded)
{
    if (job->task.done)
        job->task.done(job->task.data, succeeded);
    g_clear_pointer(&job->bytes, g_bytes_unref);
    g_clear_pointer(&job->position, g_bytes_unref);
    hg_name_unref(job->name);
}

static uint64_t push(HgStore *store, Job job)
{
    job.size += sizeof job;
    job.sequence = ++store->last_sequence;
    job.queued = g_get_monotonic_time();
    store->queued_bytes += job.size;
    g_queue_push_tail(&store->jobs, g_memdup2(&job, sizeof job));
    g_async_queue_push(store->todo, store->jobs.tail->data);
    return job.sequence;
}

void hg_store_mark_gap(HgStore *store)
{
    const Job *last = g_queue_peek_tail(&store->jobs);

    /* A gap that is not collected yet has no change after it to distrust. */
    if (!last || last->kind != JOB_GAP)
        push(store, (Job){.kind = JOB_GAP});
}

static uint64_t push_if_room(HgStore *store, Job job)
{
    if (store->queued_bytes < QUEUE_BYTES_MAX)
        return push(store, job);
    hg_store_set_stalled(store, true);
    if (job.kind == JOB_CHANGE)
        hg_store_mark_gap(store);
    clear_job(&job, false);
    return 0;
}

uint64_t hg_store_save(HgStore *store, GBytes *change)
{
    return push_if_room(store, (Job){JOB_CHANGE, .size = g_bytes_get_size(change), g_bytes_ref(change)});
}

uint64_t hg_store_load(HgStore *store, const HgName *name)
{
    size_t size = name ? sizeof *name + name->catalog.len + name->database.len + name->table.len : 0;

    return push_if_room(store, (Job){JOB_LOAD, .size = size, .name = name ? hg_name_ref(name) : NULL});
}

uint64_t hg_store_submit(HgStore *store, const HgStoreTask *task)
{
    return push_if_room(store, (Job){JOB_TASK, .size = task->size, .task = *task});
}

bool hg_store_apply(HgStore *store, HgSlice change, HgSlice position)
{
    if (change.data && !hg_change_is_valid(change))
        return false;
    push_if_room(store, (Job){JOB_CHANGE, .size = change.len, .bytes = g_bytes_new(change.data, change.len),
                              .position = position.data ? g_bytes_new(position.data, position.len) : NULL});
    return true;
}

HgSlice hg_store_position(const HgStore *store)
{
    return hg_slice_of_bytes(store->position);
}

int hg_store_progress_fd(const HgStore *store)
{
    return store->progress_fd;
}

static void take_status(HgStore *store, Report *report)
{
    HgStoreStatus *status = &store->status;
    g_autoptr(GError) error = report->error;
    g_autoptr(GBytes) position = report->position;

    if (report->status.state != status->state)
        store->state_since = g_get_monotonic_time();
    if (report->done && status->failing && !report->status.failing)
        g_message("%s is being written again", store->title);
    status->state = report->status.state;
    status->follows_orderly_stop = report->status.follows_orderly_stop;
    status->failing = report->status.failing;
    status->database = report->status.database;
    status->errors += error != NULL;
    if (!store->position)
        store->position = g_steal_pointer(&position);
    if (error && status->state == HG_STORE_FAILED && !store->started && !store->start_error)
        store->start_error = g_steal_pointer(&error);
    else if (error)
        hg_log_failure(NULL, "%s %s: %s. %s", store->title, report->fault, error->message,
                       report->consequence);
}

/* Waits for one until `deadline`, unless that is 0. False if there was none. */
static bool take_report(HgStore *store, int64_t deadline)
{
    int64_t left = deadline ? deadline - g_get_monotonic_time() : 0;
    g_autofree Report *report = left > 0 ? g_async_queue_timeout_pop(store->reports, (guint64)left)
                                         : g_async_queue_try_pop(store->reports);
    if (!report)
        return false;
    take_status(store, report);
    for (unsigned i = 0; i < report->done; i++) {
        g_autofree Job *job = g_queue_pop_head(&store->jobs);
        store->queued_bytes -= job->size;
        store->status.changes += report->succeeded && job->kind == JOB_CHANGE;
        store->status.loads += report->succeeded && job->name;
        if (job->kind == JOB_LOAD && store->loaded)
            store->loaded(job->sequence, report->succeeded ? job->bytes : NULL, store->data);
        clear_job(job, report->succeeded);
    }
    return true;
}

void hg_store_collect(HgStore *store)
{
    while (take_report(store, 0)) {
    }
    if (!store->jobs.length)
        hg_store_set_stalled(store, false);
}

GError *hg_store_await_start(HgStore *store, int64_t timeout)
{
    int64_t deadline = g_get_monotonic_time() + MIN(timeout, G_TIME_SPAN_DAY);
    const HgStoreState *state = &store->status.state;

    while ((*state == HG_STORE_STARTING || (*state == HG_STORE_OPEN && store->jobs.length)) &&
           take_report(store, deadline)) {
    }
    store->started = true;
    return g_steal_pointer(&store->start_error);
}

/* The oldest job that is not collected, unless there is no point in waiting for it. */
static const Job *awaited_job(const HgStore *store)
{
    const Job *job = store->jobs.head ? store->jobs.head->data : NULL;
    bool working = store->status.state == HG_STORE_OPEN && !store->status.stalled;

    return job && job->kind != JOB_CLOSE && working ? job : NULL;
}

bool hg_store_is_settled(const HgStore *store, uint64_t sequence)
{
    const Job *job = awaited_job(store);

    return !job || sequence < job->sequence;
}

int64_t hg_store_awaited_since(const HgStore *store)
{
    const Job *job = awaited_job(store);

    return job ? MAX(job->queued, store->state_since) : HG_NEVER;
}

HgStoreStatus hg_store_status(const HgStore *store)
{
    HgStoreStatus status = store->status;

    if (store->jobs.head)
        status.lag = g_get_monotonic_time() - ((const Job *)store->jobs.head->data)->queued;
    return status;
}

void hg_store_hand_over(HgStore *store, bool orderly)
{
    if (!g_atomic_int_compare_and_exchange(&store->closing, false, true))
        return;
    store->orderly = orderly;
    push(store, (Job){.kind = JOB_CLOSE});
}

void hg_store_free(HgStore *store, int64_t timeout)
{
    int64_t deadline = g_get_monotonic_time() + timeout;

    g_assert(store->closing);
    store->loaded = NULL;
    while (store->jobs.length && take_report(store, deadline)) {
    }
    /* Nothing interrupts a call to a hung disk, so the thread and its store last until the process ends. */
    if (store->jobs.length) {
        g_warning("%s was left before it had caught up", store->title);
        return;
    }
    Job end = {.kind = JOB_END};
    g_async_queue_push(store->todo, &end);
    g_thread_join(store->thread);
    g_thread_pool_free(store->recorder, TRUE, TRUE);
    g_async_queue_unref(store->todo);
    g_async_queue_unref(store->reports);
    close(store->progress_fd);
    g_mutex_clear(&store->owner_lock);
    g_clear_pointer(&store->position, g_bytes_unref);
    g_clear_error(&store->start_error);
    g_free(store->title);
    g_free(store->folder);
    g_free(store);
}
