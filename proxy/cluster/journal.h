/* The leader's latest changes, in ZooKeeper. Each batch is a child of `changes`, named for its offset in the
 * stream of all batches, and the parent's data is the offset of the next. The oldest go as new ones come.
 *
 * The loop adds records and collects what has arrived. The session's thread does the rest. */
#pragma once

#include "proxy/cluster/election.h"

#include "base/slice.h"

typedef struct HgJournal HgJournal;

/* Zeroed, it is in no journal. */
typedef struct {
    uint64_t epoch; /* differs for a `changes` that was made anew */
    uint64_t offset;
} HgJournalPosition;

/* The loop's account of this guard's changes, which are numbered as they are queued. It begins zeroed. */
typedef struct {
    uint64_t published; /* those up to this are published, or never will be */
    uint64_t dropped;
    uint64_t given_up; /* nobody waits for the changes up to this, but no write is sent before they are out */
    uint64_t last_urgent;
    uint64_t last_override;
    int64_t awaited_since; /* with no progress */
    int64_t rested_at;     /* when the reads' share of the journal is whole again */
    uint64_t left_out;
    HgJournalPosition position; /* after the collected records, and this guard's own that are published */
} HgProgress;

HgJournal *hg_journal_new(void);
void hg_journal_free(HgJournal *journal);

/* Nothing is read or written before this. */
void hg_journal_start(HgJournal *journal, HgJournalPosition position);

/* Queues a change of hg_cluster_publish until this guard leads, and returns whether it did: if many are not
 * urgent, some are left out. A queue that overflows becomes a gap. */
bool hg_journal_add(HgJournal *journal, HgProgress *progress, HgSlice change, unsigned flags, int64_t now);

/* Updates `progress`, and returns a new array of the GBytes that other leaders published; an empty one is a
 * gap. If there are any, the changes that are queued here are out of date, and dropped. */
GPtrArray *hg_journal_collect(HgJournal *journal, HgProgress *progress, int64_t now);

/* For the thread: reads some of what is new. ZOK at the end, where the session's watcher is set for more, and
 * otherwise HG_ZK_MORE. */
int hg_journal_follow(HgJournal *journal, const HgZkTree *tree);

/* For the leader's thread, once it has followed to the end: publishes a batch, if there is one. HG_ZK_MORE if
 * that was not the last. After a failure, it must follow again. */
int hg_journal_publish(HgJournal *journal, const HgElection *election);
