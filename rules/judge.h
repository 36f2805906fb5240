/* The verdict table: a pure function from a call, the stored table and the table's history to a verdict. */
#pragma once

#include "rules/ledger/history.h"
#include "rules/policy.h"
#include "thrift/hive/call.h"

/* Why a write gets its verdict. */
typedef enum {
    /* The verdict table, in its order. */
    HG_REASON_OVERRIDE,
    HG_REASON_VIEW_REPLACED,
    HG_REASON_ROLLBACK,
    HG_REASON_DELTA_RESET,
    HG_REASON_EXPECTATION_FAILED,
    HG_REASON_TOUCH,
    HG_REASON_STALE_STATISTICS,
    HG_REASON_STALE_TOUCH,
    HG_REASON_OUTDATED_TOUCH,
    HG_REASON_MIRROR_COMMIT,
    HG_REASON_MIRROR_ROLLBACK,
    HG_REASON_COMMIT,
    HG_REASON_RESENT,
    HG_REASON_STALE_CHANGE,
    HG_REASON_STALE_POINTER,
    HG_REASON_CONFLICT,
    HG_REASON_FORK,
    HG_REASON_BARE_COPY,
    HG_REASON_POINTER_DROPPED,
    HG_REASON_TOUCH_WITH_CHANGES,
    HG_REASON_PLAIN,
    /* Writes that the table does not decide. */
    HG_REASON_UNCHECKED_POINTER,
    HG_REASON_UNCHECKED,
    HG_REASON_UNSEEN,
    HG_REASON_OVERTAKEN,
    HG_REASON_UNREAD,
    HG_REASON_UNSENT,
    HG_REASON_SERVER_REFUSED,
    HG_REASON_CREATE,
    HG_REASON_DROP,
    HG_REASON_OTHER_TABLE,
    HG_REASON_FENCE_TIMEOUT,
    HG_REASON_NO_LEADER,
    HG_REASON_TOUCH_SKIPPED,
    HG_REASON_NOT_RESTORED,
    HG_REASON_HELD,
    HG_REASON_COUNT,
} HgReason;

/* What a rewrite adds to the stored table. */
typedef enum {
    HG_REWRITE_NONE,    /* there is no rewrite for this reason */
    HG_REWRITE_NOTHING, /* the guard answers success, and writes nothing */
    HG_REWRITE_ACCESS_TIME,
    HG_REWRITE_DIFFERENCES, /* those between the call and `base` */
    HG_REWRITE_PARAMETERS,  /* those that the call sets */
} HgRewrite;

/* An alter or an update of parameters, and all that is known when it is judged. */
typedef struct {
    const HgState *sent;
    const HgState *stored;
    const HgTable *stored_table; /* the same in full; NULL without a check */
    const HgState *copy;         /* what the connection has just read of this table, or NULL */
    const HgHistory *history;
    char *const *read_additions;
    HgPointer previous; /* the pointer that the call builds on */
    HgExpectation expectation;
    int64_t now;              /* when the call arrived, in seconds like the next two */
    int32_t access_time;      /* the call's; 0 for an update */
    int32_t access_time_seen; /* the latest that the table had before */
    bool override;            /* the call says that it is one */
    bool renames;
} HgCase;

typedef struct {
    HgReason reason;
    HgRule rule;
    HgVerdict verdict;
    HgRewrite rewrite;
    bool conflict_text;  /* a block may tell the client to delete its file and retry */
    bool by_policy;      /* the configuration changed the verdict */
    const HgState *base; /* borrowed from the history, for HG_REWRITE_DIFFERENCES */
} HgJudgement;

/* Whether the call has a compare-and-set on another key than the pointer. */
bool hg_case_expects_other_key(const HgCase *facts);

HgJudgement hg_judge(const HgCase *facts);

/* The same with no check: `stored` is the ledger's newest state, or NULL, and may be out of date. `raced`:
 * another write overlapped this one. */
HgJudgement hg_judge_unchecked(const HgCase *facts, bool raced);

/* Whether the call only sets the access time in a copy that the server has returned, so that success with
 * nothing written loses no change. It needs no `stored`. */
bool hg_judge_is_mere_touch(const HgCase *facts);

/* The judgement that goes with a reason, before the policy has its say. */
HgJudgement hg_judgement_of(HgReason reason);

/* Applies the action that the configuration gives the judgement's rule. */
void hg_judgement_apply(HgJudgement *judgement, HgAction action);
