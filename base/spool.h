/* Writes to a file on a thread of its own, so that a slow or full disk never stalls the caller. Entries are
 * written whole and in order, or dropped and counted. While the file fails, they wait and are tried again.
 * Any thread may use a spool, and its diagnostics may come from its own. The process must ignore SIGPIPE and
 * SIGXFSZ. */
#pragma once

#include "base/slice.h"

typedef struct HgSpool HgSpool;

/* Appends to `path`, creating it with `permissions`. At most `capacity` bytes wait in memory. `what` names
 * the file in diagnostics, as in "audit log"; they say when dropping starts, and how much was lost when it
 * ends. */
HgSpool *hg_spool_open(const char *what, const char *path, int permissions, size_t capacity, GError **error);

/* The same for a descriptor that is already open, and stays so. With no `what`, it writes no diagnostics. */
HgSpool *hg_spool_adopt(const char *what, int fd, size_t capacity);

/* Queues an entry, and returns its sequence number. These ascend from 1. */
uint64_t hg_spool_add(HgSpool *spool, HgSlice entry);

/* Whether there is no more point in waiting for that entry: it is in the file, was dropped, or the
 * file is failing or has been declared stalled. */
bool hg_spool_settled(HgSpool *spool, uint64_t sequence);

/* Declares the file stalled, until the writer has caught up. */
void hg_spool_give_up_waiting(HgSpool *spool);

/* An eventfd that becomes readable when entries have settled. The caller reads it. */
int hg_spool_progress_fd(const HgSpool *spool);

/* Opens the path anew after what is queued, for log rotation. If that fails, the old file stays in use. */
void hg_spool_reopen(HgSpool *spool);

/* For a file that a gap would spoil, such as a capture: after one entry is lost, to a failed write or to a
 * full queue, all later ones are dropped too, with one diagnostic, until hg_spool_rotate. The file still ends
 * at the end of an entry. Call this before the first entry. */
void hg_spool_stop_at_first_loss(HgSpool *spool);

/* Whether such a spool has stopped. Cheap enough to ask for each entry. */
bool hg_spool_stopped(HgSpool *spool);

/* Starts a new file between the entries queued so far and the next one, which can thus be the file's header.
 * PATH becomes PATH.1, PATH.1 becomes PATH.2 and so on, and `keep` files remain, PATH included. A PATH that
 * is missing or empty moves nothing, so rotating right after hg_spool_open puts an earlier run's file aside.
 * One that is no regular file stays in use. The caller counts the bytes and decides when. A stopped spool
 * starts again; if the new file cannot be made, it stops. */
void hg_spool_rotate(HgSpool *spool, unsigned keep);

/* How many entries were dropped so far. */
uint64_t hg_spool_dropped(HgSpool *spool);

/* Writes what is queued, for at most `timeout` microseconds, reports what is left as dropped, and frees. */
void hg_spool_close(HgSpool *spool, int64_t timeout);
