#include "proxy/cluster/journal.h"

#include "proxy/cluster/batch.h"
#include "rules/ledger/change.h"

#define KEPT_BYTES ((uint64_t)16 << 20)

/* A batch advances the offset by at least this, for what a node costs. It also keeps the list of their names
 * within one reply. */
#define LEAST_SPAN 1024

/* More than a batch can push out, and few enough to fit in its request. */
#define DELETIONS_MAX (HG_BATCH_MAX / LEAST_SPAN + 8)

/* The session is renewed between two rounds. */
#define READS_PER_ROUND 64

/* A crawler must neither keep commits waiting, nor push them out of the journal before a member has
 * restarted. So reads' changes get at most one batch of the queue, and 2 MiB at once or 32 KiB a second of
 * the journal. */
#define READ_BYTES_PER_SECOND (32 << 10)
#define READ_BURST (64 * G_TIME_SPAN_SECOND)
#define LEAST_CHARGE 1024

#define OFFSET "%016" G_GINT64_MODIFIER "x"
#define OFFSET_DIGITS 16

struct HgJournal {
    GMutex lock; /* for the members down to `resumable` */
    bool started;
    GPtrArray *queue; /* of batches */
    size_t backlog;   /* their bytes */
    uint64_t added;   /* all that were ever queued. A record's number is this, at its end */
    uint64_t published;
    GPtrArray *records;          /* to be collected */
    HgJournalPosition resumable; /* the last position that lay between two records */

    /* The thread's own, once started. */
    HgJournalPosition position;
    int version;         /* of `changes`, when the position was its end */
    GPtrArray *kept;     /* the batches' names, ascending; NULL until they are needed */
    GByteArray *partial; /* of a record that is being read */
    GByteArray *sent;    /* a batch that ZooKeeper has not acknowledged */
    uint64_t sent_up_to;
};

HgJournal *hg_journal_new(void)
{
    HgJournal *journal = g_new0(HgJournal, 1);

    g_mutex_init(&journal->lock);
    journal->queue = g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref);
    journal->records = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    return journal;
}

void hg_journal_free(HgJournal *journal)
{
    g_ptr_array_unref(journal->queue);
    g_ptr_array_unref(journal->records);
    g_clear_pointer(&journal->kept, g_ptr_array_unref);
    g_clear_pointer(&journal->partial, g_byte_array_unref);
    g_clear_pointer(&journal->sent, g_byte_array_unref);
    g_mutex_clear(&journal->lock);
    g_free(journal);
}

void hg_journal_start(HgJournal *journal, HgJournalPosition position)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);

    g_assert(!journal->started);
    journal->position = journal->resumable = position;
    journal->started = true;
}

static void drop_queue(HgJournal *journal)
{
    g_ptr_array_set_size(journal->queue, 0);
    journal->backlog = 0;
}

/* Returns the record's number. */
static uint64_t enqueue(HgJournal *journal, HgSlice record)
{
    if (journal->backlog + record.len > HG_RECORD_MAX) {
        drop_queue(journal);
        record = HG_LITERAL("");
    }
    size_t size = hg_batch_add(journal->queue, record);
    journal->backlog += size;
    return journal->added += size;
}

bool hg_journal_add(HgJournal *journal, HgProgress *progress, HgSlice change, unsigned flags, int64_t now)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);

    if (flags & HG_CHANGE_URGENT) {
        if (progress->published >= progress->last_urgent)
            progress->awaited_since = now;
        progress->last_urgent = enqueue(journal, change);
        if (flags & HG_CHANGE_OVERRIDE)
            progress->last_override = progress->last_urgent;
        return true;
    }
    int64_t cost = (int64_t)MAX(change.len, LEAST_CHARGE) * G_TIME_SPAN_SECOND / READ_BYTES_PER_SECOND;
    int64_t rested_at = MAX(progress->rested_at, now) + cost;
    if (rested_at > now + READ_BURST || journal->backlog + change.len > HG_BATCH_MAX) {
        progress->left_out++;
        return false;
    }
    progress->rested_at = rested_at;
    enqueue(journal, change);
    return true;
}

GPtrArray *hg_journal_collect(HgJournal *journal, HgProgress *progress, int64_t now)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    GPtrArray *records = journal->records;

    journal->records = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    if (records->len > 0) {
        drop_queue(journal);
        progress->dropped = journal->published = journal->added;
        /* An override that is sent unannounced would look like a stale copy. A gap is as safe. */
        if (progress->last_override > progress->published)
            progress->given_up = progress->last_urgent = progress->last_override =
                enqueue(journal, HG_LITERAL(""));
    }
    if (journal->published != progress->published)
        progress->awaited_since = now;
    progress->published = journal->published;
    progress->position = journal->resumable;
    return records;
}

static uint64_t offset_of(const char *name)
{
    return g_ascii_strtoull(name, NULL, 16);
}

static char *path_at(const HgZkTree *tree, uint64_t offset)
{
    return g_strdup_printf("%s/" OFFSET, tree->changes, offset);
}

static int list_batches(HgJournal *journal, const HgZkTree *tree)
{
    if (journal->kept)
        return ZOK;
    int result = hg_znode_watch_children(tree->session, tree->changes, &journal->kept);
    for (guint i = result == ZOK ? journal->kept->len : 0; i-- > 0;) {
        const char *name = journal->kept->pdata[i];
        if (strspn(name, "0123456789abcdef") != OFFSET_DIGITS || name[OFFSET_DIGITS])
            g_ptr_array_remove_index(journal->kept, i);
    }
    return result;
}

/* Moves past `batch`. It is this guard's own if it is the one that was sent, whose reply may have been lost.
 */
static void pass_batch(HgJournal *journal, HgSlice batch)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);

    if (journal->sent && hg_slice_equal(batch, hg_slice_of_array(journal->sent))) {
        journal->published = journal->sent_up_to;
        g_clear_pointer(&journal->partial, g_byte_array_unref);
    } else {
        hg_batch_read(batch, &journal->partial, journal->records);
        /* A leader that published only part of a record has left nothing to collect. */
        if (journal->sent && journal->records->len == 0)
            g_ptr_array_add(journal->records, g_bytes_new(NULL, 0));
    }
    g_clear_pointer(&journal->sent, g_byte_array_unref);
    journal->position.offset += MAX(batch.len, LEAST_SPAN);
    if (!journal->partial)
        journal->resumable = journal->position;
}

static void skip_to(HgJournal *journal, HgJournalPosition position)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);

    g_ptr_array_add(journal->records, g_bytes_new(NULL, 0));
    g_clear_pointer(&journal->partial, g_byte_array_unref);
    g_clear_pointer(&journal->sent, g_byte_array_unref);
    journal->position = journal->resumable = position;
}

static int read_batch(HgJournal *journal, const HgZkTree *tree, HgJournalPosition end)
{
    g_autofree char *path = path_at(tree, journal->position.offset);
    g_autofree char *batch = g_malloc(HG_BATCH_MAX);
    int len = HG_BATCH_MAX;
    int result = zoo_get(tree->session, path, 0, batch, &len, NULL);

    if (result == ZOK)
        pass_batch(journal, (HgSlice){batch, (size_t)MAX(len, 0)});
    /* A batch keeps the passwords that it was written with. */
    if (result != ZNONODE && result != ZNOAUTH)
        return result;
    result = list_batches(journal, tree);
    if (result != ZOK)
        return result;
    for (guint i = 0; i < journal->kept->len; i++) {
        uint64_t offset = offset_of(journal->kept->pdata[i]);
        if (offset > journal->position.offset)
            end.offset = MIN(end.offset, offset);
    }
    skip_to(journal, end);
    return ZOK;
}

int hg_journal_follow(HgJournal *journal, const HgZkTree *tree)
{
    char digits[OFFSET_DIGITS + 1] = "";
    struct Stat stat;

    g_mutex_lock(&journal->lock);
    bool started = journal->started;
    g_mutex_unlock(&journal->lock);
    if (!started)
        return HG_ZK_IDLE;
    int result = zoo_get(tree->session, tree->changes, 1, digits, &(int){OFFSET_DIGITS}, &stat);
    if (result != ZOK)
        return result;
    /* Transactions are numbered anew if ZooKeeper loses its data. */
    HgJournalPosition end = {((uint64_t)stat.ctime << 20) + (uint64_t)stat.czxid, offset_of(digits)};
    journal->version = stat.version;
    if (end.epoch == journal->position.epoch && end.offset == journal->position.offset)
        return ZOK;

    g_clear_pointer(&journal->kept, g_ptr_array_unref);
    if (end.epoch != journal->position.epoch || end.offset < journal->position.offset)
        skip_to(journal, (HgJournalPosition){end.epoch, 0});
    for (int i = 0; result == ZOK && i < READS_PER_ROUND && journal->position.offset < end.offset; i++)
        result = read_batch(journal, tree, end);
    g_clear_pointer(&journal->kept, g_ptr_array_unref);
    return result == ZOK && journal->position.offset != end.offset ? HG_ZK_MORE : result;
}

/* The loop may not have seen yet that its records are out of date. */
static void take_batch(HgJournal *journal)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);

    if (journal->sent || journal->records->len > 0 || journal->queue->len == 0)
        return;
    journal->sent = g_ptr_array_steal_index(journal->queue, 0);
    journal->backlog -= journal->sent->len;
    journal->sent_up_to = journal->added - journal->backlog;
}

/* Nobody can change a batch, so it needs no new ACL when the passwords change. */
static int append(HgJournal *journal, const HgElection *election)
{
    const HgZkTree *tree = &election->tree;
    struct ACL_vector read_only = {1, &(struct ACL){ZOO_PERM_READ, ZOO_AUTH_IDS}};
    HgSlice batch = hg_slice_of_array(journal->sent);
    uint64_t end = journal->position.offset + MAX(batch.len, LEAST_SPAN);
    g_autofree char *digits = g_strdup_printf(OFFSET, end);
    g_autofree char *path = path_at(tree, journal->position.offset);
    g_autoptr(GPtrArray) expired = g_ptr_array_new_with_free_func(g_free);
    zoo_op_t steps[HG_TERM_CHECKS + 2 + DELETIONS_MAX];
    size_t count = HG_TERM_CHECKS;

    hg_election_check_term(election, steps);
    zoo_set_op_init(&steps[count++], tree->changes, digits, OFFSET_DIGITS, journal->version, NULL);
    zoo_create_op_init(&steps[count++], path, batch.data, (int)batch.len, &read_only, 0, NULL, 0);
    for (guint i = 0; i < MIN(journal->kept->len, DELETIONS_MAX); i++) {
        uint64_t offset = offset_of(journal->kept->pdata[i]);
        if (offset + KEPT_BYTES >= end)
            break;
        g_ptr_array_add(expired, path_at(tree, offset));
        zoo_delete_op_init(&steps[count++], expired->pdata[i], -1);
    }
    int result = hg_znode_transact(tree->session, steps, count);
    if (result != ZOK) {
        g_clear_pointer(&journal->kept, g_ptr_array_unref);
        return result;
    }
    g_ptr_array_remove_range(journal->kept, 0, expired->len);
    g_ptr_array_add(journal->kept, g_path_get_basename(path));
    journal->version++;
    pass_batch(journal, batch);
    return ZOK;
}

int hg_journal_publish(HgJournal *journal, const HgElection *election)
{
    take_batch(journal);
    if (!journal->sent)
        return ZOK;
    int result = list_batches(journal, &election->tree);
    if (result == ZOK)
        result = append(journal, election);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    return result == ZOK && journal->backlog > 0 ? HG_ZK_MORE : result;
}
