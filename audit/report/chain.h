/* What became of one table's pointer, worked out from its records in order. The watch's alerts add suspects,
 * but regressions and forks are also found from the commits alone. */
#pragma once

#include "rules/pointer.h"
#include "rules/record.h"
#include "thrift/hive/name.h"

typedef enum {
    HG_LINK_CREATE,
    HG_LINK_SEEN, /* a pointer whose commit is not in the records */
    HG_LINK_COMMIT,
    HG_LINK_UNSURE, /* a commit whose reply never came; it becomes a commit if its pointer turns up */
    HG_LINK_REGRESSION,
    HG_LINK_FORK, /* a commit that builds on something other than the newest one */
    HG_LINK_RESTORE,
    HG_LINK_OVERRIDE,
    HG_LINK_RENAME,
    HG_LINK_DROP,
    HG_LINK_PARTITIONS, /* a call that changed some; its `files` are their names */
    HG_LINK_FINDING,    /* one that left the pointer alone */
    HG_LINK_FOLD,       /* healthy commits that are only counted */
    HG_LINK_KIND_COUNT,
} HgLinkKind;

typedef enum {
    HG_FATE_NONE, /* the link brought no pointer */
    HG_FATE_KEPT,
    HG_FATE_LOST,
    HG_FATE_ABANDONED, /* by an override */
} HgFate;

/* One event in the history of a table's pointer. It owns its slices and arrays. */
typedef struct HgLink {
    HgLinkKind kind;
    HgFate fate;
    int64_t time;
    int64_t until;     /* folds: the time of the last commit */
    uint64_t commits;  /* how many it stands for */
    HgSlice location;  /* the pointer that it left, or for a finding the one that was sent */
    HgPointer pointer; /* of `location`, once the chain has it in its index */
    HgSnapshot snapshot;
    HgSlice source_ip; /* absent if the writer is unknown */
    uint16_t source_port;
    HgSlice user;
    HgSlice method;
    HgSlice rule;
    HgSlice call_rule; /* where `rule` is an alert's: that of the finding which set it off, if any */
    HgSlice reason;    /* findings only; for a rename, both names; for partitions, the call */
    HgMode mode;
    HgVerdict verdict;
    bool finding;
    bool misled;    /* see hg_record_was_misled */
    bool inferred;  /* no record reports it */
    bool abandons;  /* overrides: its files were given up, not brought back */
    HgSlice *files; /* those that it undid, restored or abandoned, oldest first */
    size_t file_count;
    uint64_t partition_count;
    HgSuspect *suspects;
    size_t suspect_count;

    struct HgLink *parent; /* the pointer that this one builds on */
    bool placeholder;      /* stands for a pointer that is known only to be older than another; never shown */
    bool stays;            /* while the chain is pruned */
    uint64_t repeats;      /* how many more findings like it were pruned */
    GStringChunk *text;
} HgLink;

typedef enum {
    HG_STATE_FORKED,
    HG_STATE_REGRESSED,
    HG_STATE_HEALTHY,
    HG_STATE_DROPPED,
} HgTableState;

typedef struct {
    HgName *name;
    GPtrArray *links;  /* HgLink, oldest first */
    HgLink *current;   /* the link that brought the stored pointer; NULL if none is known */
    uint64_t findings; /* of all links; a call and its alert share one link, and are two findings */
    bool dropped;
    HgTableState state; /* as last assessed */
    GHashTable *past;   /* its values are the HgLink of findings that were pruned; or NULL */
    bool pruned;

    /* The chain's own. */
    guint window;
    guint first_since_drop;  /* an index into `links` */
    guint run;               /* how many links at the end are healthy and each build on the one before */
    GHashTable *by_pointer;  /* HgPointer to the link that brought it */
    HgLink *undone;          /* the newest commit, while nothing has built on a regression */
    HgLink *incident;        /* the last regression or fork, until the pointer moves again */
    HgPointer restored_from; /* the stale pointer that the last restore replaced */
    guint pruned_to;         /* how many links the last pruning left */
    bool incident_alerted;
    bool fork_awaits_call; /* an alert has told of a commit whose own record is still to come */
} HgChain;

typedef enum {
    HG_EFFECT_NONE,
    HG_EFFECT_CREATE,
    HG_EFFECT_ALTER,
    HG_EFFECT_PATCH, /* sets only parameters */
    HG_EFFECT_DROP,
    HG_EFFECT_DROP_DATABASE,
} HgEffect;

/* What the record's method does to a table, if it succeeds. */
HgEffect hg_record_effect(const HgRecord *record);

/* Whether a commit was refused only because its writer had read `stale`, which a restore has replaced. */
bool hg_record_was_misled(const HgRecord *record, HgPointer stale);

void hg_link_free(HgLink *link);

/* The link itself if it is kept; else the nearest such ancestor, or NULL. */
HgLink *hg_link_kept_ancestor(HgLink *link);

/* The links from the one after `base` to `tip`, oldest first. */
GPtrArray *hg_link_path(HgLink *tip, const HgLink *base);

/* With a `window`, a long run of healthy commits keeps apart only its first and the last `window`, so that
 * memory stays flat. A regression by more than that is undercounted. With 0, all are kept. */
HgChain *hg_chain_new(const HgName *name, guint window);
void hg_chain_free(HgChain *chain);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgChain, hg_chain_free)

/* Takes the table's next record. `rule` is the rule's name, which may be one of a later version. */
void hg_chain_add(HgChain *chain, const HgRecord *record, HgSlice rule);

/* Notes that the record renamed the table. */
void hg_chain_rename(HgChain *chain, const HgRecord *record, const HgName *name);
