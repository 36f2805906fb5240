#include "base/spool.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define RETRY_INTERVAL (200 * G_TIME_SPAN_MILLISECOND)
#define CANCEL_GRACE (100 * G_TIME_SPAN_MILLISECOND)
#define CLOSING_STEP (50 * G_TIME_SPAN_MILLISECOND)
#define BATCH_ENTRIES 256

#define LOCK_UNTIL_RETURN(spool)                                                                             \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(spool)->lock)

/* An entry, or with no bytes the change to a new file. */
typedef struct {
    GList link;
    uint64_t sequence; /* of this entry, or of the next one */
    unsigned keep;     /* the files that a rotation leaves; 0 to reopen */
    size_t len;
    char data[];
} Job;

/* The caller only appends jobs, and the writer alone removes them, so the writer reads them without the lock.
 * It gives the lock up for each call that can block. */
struct HgSpool {
    char *what; /* with the path; NULL for silence */
    size_t capacity;
    int progress_fd;
    int cancel_fd;
    GThread *thread;
    char *path; /* NULL if the descriptor was adopted */
    mode_t permissions;

    /* The writer's own. */
    int fd;
    bool regular;
    bool checked_end; /* for a last line that a crash left unfinished */
    size_t partial;   /* how much of the first entry is in the file */

    GMutex lock;
    GCond changed;
    GQueue jobs;
    size_t bytes;
    uint64_t entries;
    uint64_t last_sequence;
    bool must_reopen;
    uint64_t dropped;
    uint64_t unreported; /* those dropped since the writer last caught up */
    bool gapless;        /* it stops at the first loss */
    bool stopped;
    bool failing; /* a write has failed since the writer last caught up */
    bool stalled; /* callers no longer wait, until the writer has caught up */
    bool closing;
    bool abandoned; /* closing has run out of time */
    bool finished;
};

static void use(HgSpool *spool, int fd)
{
    struct stat status;
    if (spool->fd >= 0)
        close(spool->fd);
    spool->fd = fd;
    spool->regular = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    spool->checked_end = false;
    if (spool->regular)
        spool->partial = 0;
}

/* Returns 0, or an errno with the present file still in use. */
static int open_path(HgSpool *spool)
{
    const int flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    /* A FIFO opens only while it has a reader. Writes then fail until the real one comes. */
    struct stat status;
    bool fifo = stat(spool->path, &status) == 0 && S_ISFIFO(status.st_mode);
    int reader = fifo ? open(spool->path, O_RDONLY | flags) : -1;
    int fd = open(spool->path, O_WRONLY | O_APPEND | O_CREAT | flags, spool->permissions);
    int cause = fd < 0 ? errno : 0;
    if (reader >= 0)
        close(reader);
    if (!cause)
        use(spool, fd);
    return cause;
}

static char *numbered(const char *path, unsigned number)
{
    return number ? g_strdup_printf("%s.%u", path, number) : g_strdup(path);
}

static bool exists(const char *path, unsigned number)
{
    g_autofree char *name = numbered(path, number);
    return access(name, F_OK) == 0;
}

static int shift_files(const char *path, unsigned keep)
{
    if (keep <= 1)
        return unlink(path) == 0 ? 0 : errno;
    unsigned last = 1;
    while (last < keep - 1 && exists(path, last))
        last++;
    for (unsigned number = last; number > 0; number--) {
        g_autofree char *from = numbered(path, number - 1);
        g_autofree char *to = numbered(path, number);
        if (rename(from, to) != 0 && errno != ENOENT)
            return errno;
    }
    return 0;
}

/* Moves the file and the rotated ones before it one number up, and opens a new one. Returns 0 or an errno. */
static int rotate(HgSpool *spool, unsigned keep)
{
    struct stat status;
    if (!spool->regular)
        return 0;
    bool used = stat(spool->path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    int cause = used ? shift_files(spool->path, keep) : 0;
    if (!cause)
        cause = open_path(spool);
    /* An empty file is used again, and may have been made for all to read. */
    if (!cause && spool->regular && fstat(spool->fd, &status) == 0 &&
        (status.st_mode & ACCESSPERMS & ~spool->permissions) && fchmod(spool->fd, spool->permissions) != 0)
        return errno;
    return cause;
}

/* Adds a newline if the file's last line lacks one, and returns whether it did. That line is never cut off:
 * it may be another program's, or one that another guard is writing just now. */
static bool end_line(const HgSpool *spool)
{
    struct stat status;
    if (!spool->regular || fstat(spool->fd, &status) != 0 || status.st_size == 0)
        return false;
    /* The descriptor is write-only, and an adopted one has no other name. */
    g_autofree char *name = g_strdup_printf("/proc/self/fd/%d", spool->fd);
    int reader = open(spool->path ? spool->path : name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (reader < 0)
        return false;
    struct stat read_status;
    char last = '\n';
    bool got = fstat(reader, &read_status) == 0 && read_status.st_ino == status.st_ino &&
               pread(reader, &last, 1, status.st_size - 1) == 1;
    close(reader);
    if (!got || last == '\n')
        return false;
    lseek(spool->fd, 0, SEEK_END);
    return write(spool->fd, "\n", 1) == 1;
}

/* Like writev. Closing ends a wait for room in a pipe, with ECANCELED. */
static ssize_t write_parts(const HgSpool *spool, const struct iovec *parts, int count)
{
    for (;;) {
        struct pollfd watched[] = {{spool->fd, POLLOUT, 0}, {spool->cancel_fd, POLLIN, 0}};
        if (!spool->regular && spool->fd >= 0 && poll(watched, 2, -1) < 0 && errno == EINTR)
            continue;
        if (watched[1].revents) {
            errno = ECANCELED;
            return -1;
        }
        ssize_t written = writev(spool->fd, parts, count);
        if (written >= 0 || (errno != EINTR && (errno != EAGAIN || spool->regular)))
            return written;
    }
}

/* Removes the start of an entry, if the file allows that and nobody else has appended since. Otherwise the
 * retry completes it. */
static void take_back(HgSpool *spool)
{
    struct stat status;
    if (!spool->regular || fstat(spool->fd, &status) != 0 ||
        lseek(spool->fd, 0, SEEK_CUR) != status.st_size ||
        ftruncate(spool->fd, status.st_size - (off_t)spool->partial) != 0)
        return;
    lseek(spool->fd, 0, SEEK_END);
    spool->partial = 0;
}

/* Under the lock. It may go to the log's spool, which has no `what`, so no spool waits for itself. */
G_GNUC_PRINTF(2, 3) static void warn(const HgSpool *spool, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (spool->what)
        g_warning("%s %s", spool->what, text);
}

static Job *first_job(HgSpool *spool)
{
    return g_queue_peek_head(&spool->jobs);
}

static void push(HgSpool *spool, HgSlice entry, unsigned keep)
{
    Job *job = g_malloc(sizeof *job + entry.len);
    *job = (Job){{.data = job}, spool->last_sequence + (entry.len == 0), keep, entry.len};
    if (entry.len)
        memcpy(job->data, entry.data, entry.len);
    g_queue_push_tail_link(&spool->jobs, &job->link);
    spool->bytes += job->len;
    spool->entries += job->len > 0;
    g_cond_broadcast(&spool->changed);
}

static void pop(HgSpool *spool)
{
    g_autofree Job *job = g_queue_pop_head_link(&spool->jobs)->data;
    spool->bytes -= job->len;
    spool->entries -= job->len > 0;
}

static void empty_queue(HgSpool *spool)
{
    while (spool->jobs.head)
        pop(spool);
    spool->partial = 0;
}

static void clear_spool(void *data)
{
    HgSpool *spool = data;
    empty_queue(spool);
    use(spool, -1);
    close(spool->progress_fd);
    close(spool->cancel_fd);
    g_cond_clear(&spool->changed);
    g_mutex_clear(&spool->lock);
    g_free(spool->path);
    g_free(spool->what);
}

static void stop(HgSpool *spool, int cause)
{
    if (!spool->stopped)
        warn(spool, "has stopped: %s. Traffic goes on; reload to start it again.", g_strerror(cause));
    spool->stopped = true;
    spool->dropped += spool->entries;
    empty_queue(spool);
}

static void change_file(HgSpool *spool, unsigned keep)
{
    spool->must_reopen = false;
    g_mutex_unlock(&spool->lock);
    int cause = keep ? rotate(spool, keep) : open_path(spool);
    g_mutex_lock(&spool->lock);
    if (cause && spool->gapless)
        stop(spool, cause);
    else if (cause)
        warn(spool, "cannot be opened anew: %s. The old file stays in use.", g_strerror(cause));
}

static int gather(const HgSpool *spool, struct iovec *parts)
{
    /* A pipe keeps this much in one piece, even if standard error shares it. */
    size_t room = spool->regular ? SIZE_MAX : PIPE_BUF;
    size_t skip = spool->partial;
    size_t total = 0;
    int count = 0;
    for (GList *link = spool->jobs.head; link && count < BATCH_ENTRIES; link = link->next) {
        Job *job = link->data;
        total += job->len - skip;
        if (count > 0 && (job->len == 0 || total > room))
            break;
        parts[count++] = (struct iovec){job->data + skip, job->len - skip};
        skip = 0;
    }
    return count;
}

/* Returns 0 or an errno. */
static int write_batch(HgSpool *spool)
{
    struct iovec parts[BATCH_ENTRIES];
    int count = gather(spool, parts);
    bool checks_end = !spool->checked_end && !spool->gapless && spool->what;

    spool->checked_end = true;
    g_mutex_unlock(&spool->lock);
    bool torn = checks_end && end_line(spool);
    ssize_t written = write_parts(spool, parts, count);
    int cause = written < 0 ? errno : 0;
    if (cause && spool->partial)
        take_back(spool);
    g_mutex_lock(&spool->lock);
    if (torn)
        warn(spool,
             "ended in the middle of a line, as after a crash. That line is kept, and records follow it.");
    if (cause)
        return cause;

    spool->partial += (size_t)written;
    for (; count > 0 && spool->partial >= first_job(spool)->len; count--) {
        spool->partial -= first_job(spool)->len;
        pop(spool);
    }
    return 0;
}

static void retry_later(HgSpool *spool, int cause)
{
    if (!spool->failing) {
        spool->failing = true;
        eventfd_write(spool->progress_fd, 1);
        warn(spool, "cannot be written: %s. Up to %zu bytes wait in memory until it can.", g_strerror(cause),
             spool->capacity);
    }
    int64_t deadline = g_get_monotonic_time() + RETRY_INTERVAL;
    while (!spool->closing && g_cond_wait_until(&spool->changed, &spool->lock, deadline))
        continue;
    /* A new file may be the cure, so it does not wait behind entries that cannot be written. */
    if (spool->must_reopen)
        change_file(spool, 0);
}

static void catch_up(HgSpool *spool)
{
    if ((spool->failing || spool->unreported) && !spool->gapless)
        warn(spool, "is being written again; %" PRIu64 " entries were dropped.", spool->unreported);
    spool->failing = spool->stalled = false;
    spool->unreported = 0;
}

/* Returns false if the file fails while the spool is closing. */
static bool do_first_job(HgSpool *spool)
{
    if (first_job(spool)->len == 0) {
        unsigned keep = first_job(spool)->keep;
        pop(spool);
        change_file(spool, keep);
        return true;
    }
    int cause = write_batch(spool);
    if (cause && spool->closing)
        return false;
    if (cause && spool->gapless)
        stop(spool, cause);
    else if (cause)
        retry_later(spool, cause);
    return true;
}

static void *run_writer(void *data)
{
    HgSpool *spool = data;
    g_mutex_lock(&spool->lock);
    while (!spool->abandoned && (spool->jobs.head || !spool->closing)) {
        if (!spool->jobs.head) {
            g_cond_wait(&spool->changed, &spool->lock);
            continue;
        }
        if (!do_first_job(spool))
            break;
        if (!spool->jobs.head)
            catch_up(spool);
        eventfd_write(spool->progress_fd, 1);
    }
    spool->finished = true;
    g_cond_broadcast(&spool->changed);
    g_mutex_unlock(&spool->lock);
    g_atomic_rc_box_release_full(spool, clear_spool);
    return NULL;
}

static HgSpool *new_spool(char *what, size_t capacity)
{
    HgSpool *spool = g_atomic_rc_box_new0(HgSpool);
    spool->what = what;
    spool->capacity = capacity;
    spool->fd = -1;
    spool->progress_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    spool->cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    g_mutex_init(&spool->lock);
    g_cond_init(&spool->changed);
    return spool;
}

static HgSpool *start(HgSpool *spool)
{
    spool->thread = g_thread_new("spool", run_writer, g_atomic_rc_box_acquire(spool));
    return spool;
}

HgSpool *hg_spool_open(const char *what, const char *path, int permissions, size_t capacity, GError **error)
{
    g_autofree char *shown = hg_printable(path);
    HgSpool *spool = new_spool(g_strdup_printf("the %s %s", what, shown), capacity);
    spool->path = g_strdup(path);
    spool->permissions = (mode_t)permissions;
    int cause = open_path(spool);
    if (!cause)
        return start(spool);
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause),
                "cannot open %s: %s. Name a file in a directory that exists and that this user may write.",
                spool->what, g_strerror(cause));
    g_atomic_rc_box_release_full(spool, clear_spool);
    return NULL;
}

HgSpool *hg_spool_adopt(const char *what, int fd, size_t capacity)
{
    HgSpool *spool = new_spool(what ? g_strconcat("the ", what, NULL) : NULL, capacity);
    /* A duplicate, so that a writer that outlives the spool never meets a reused number. */
    use(spool, fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    return start(spool);
}

static void declare_stalled(HgSpool *spool)
{
    if (spool->jobs.head && !spool->stalled) {
        spool->stalled = true;
        eventfd_write(spool->progress_fd, 1);
    }
}

static void overflow(HgSpool *spool)
{
    spool->dropped++;
    declare_stalled(spool);
    if (spool->gapless) {
        spool->stopped = true;
        warn(spool, "has stopped: it fell %zu bytes behind. Traffic goes on; reload to start it again.",
             spool->capacity);
    } else if (spool->unreported++ == 0) {
        warn(spool,
             "has filled its buffer of %zu bytes, so entries are being dropped. Is the disk full, or has "
             "its reader stalled?",
             spool->capacity);
    }
}

uint64_t hg_spool_add(HgSpool *spool, HgSlice entry)
{
    LOCK_UNTIL_RETURN(spool);
    uint64_t sequence = ++spool->last_sequence;
    if (spool->stopped)
        spool->dropped++;
    else if (entry.len > spool->capacity - spool->bytes)
        overflow(spool);
    else if (entry.len > 0)
        push(spool, entry, 0);
    return sequence;
}

bool hg_spool_settled(HgSpool *spool, uint64_t sequence)
{
    LOCK_UNTIL_RETURN(spool);
    return !spool->jobs.head || sequence < first_job(spool)->sequence || spool->failing || spool->stalled;
}

void hg_spool_give_up_waiting(HgSpool *spool)
{
    LOCK_UNTIL_RETURN(spool);
    declare_stalled(spool);
}

int hg_spool_progress_fd(const HgSpool *spool)
{
    return spool->progress_fd;
}

void hg_spool_reopen(HgSpool *spool)
{
    LOCK_UNTIL_RETURN(spool);
    spool->must_reopen = spool->path != NULL;
    if (spool->must_reopen)
        push(spool, HG_NO_SLICE, 0);
}

void hg_spool_stop_at_first_loss(HgSpool *spool)
{
    LOCK_UNTIL_RETURN(spool);
    spool->gapless = true;
}

bool hg_spool_stopped(HgSpool *spool)
{
    LOCK_UNTIL_RETURN(spool);
    return spool->stopped;
}

void hg_spool_rotate(HgSpool *spool, unsigned keep)
{
    LOCK_UNTIL_RETURN(spool);
    spool->stopped = false;
    push(spool, HG_NO_SLICE, MAX(keep, 1));
}

uint64_t hg_spool_dropped(HgSpool *spool)
{
    LOCK_UNTIL_RETURN(spool);
    return spool->dropped;
}

/* It counts short waits, and not the time that has passed. So a stall of the whole machine, in which the
 * writer could do nothing, uses up only one. */
static void await_writer(HgSpool *spool, int64_t timeout)
{
    g_cond_broadcast(&spool->changed);
    for (; timeout > 0 && !spool->finished; timeout -= CLOSING_STEP) {
        int64_t deadline = g_get_monotonic_time() + MIN(timeout, CLOSING_STEP);
        while (!spool->finished && g_cond_wait_until(&spool->changed, &spool->lock, deadline))
            continue;
    }
}

void hg_spool_close(HgSpool *spool, int64_t timeout)
{
    if (!spool)
        return;
    g_mutex_lock(&spool->lock);
    spool->closing = true;
    await_writer(spool, timeout);
    spool->abandoned = true;
    eventfd_write(spool->cancel_fd, 1);
    await_writer(spool, CANCEL_GRACE);
    if (spool->entries + spool->unreported)
        warn(spool, "was closed before it had caught up; %" PRIu64 " entries were dropped.",
             spool->entries + spool->unreported);

    /* Nothing interrupts a write to a hung disk, so such a writer is left, in silence, to free the spool. */
    bool finished = spool->finished;
    g_clear_pointer(&spool->what, g_free);
    g_mutex_unlock(&spool->lock);
    if (finished)
        g_thread_join(spool->thread);
    else
        g_thread_unref(spool->thread);
    g_atomic_rc_box_release_full(spool, clear_spool);
}
