/* What passes between the ledger and a store. A change is a sealed string of operations, which any store can
 * apply, all or none. What a store has loaded comes back in the same form. */
#pragma once

#include "rules/ledger/coder.h"
#include "thrift/hive/name.h"

/* The numbers are part of the format. Only the ledger can read the data. */
typedef enum {
    HG_OPERATION_HISTORY,       /* replaces the history, and ends its damage. The number is `last_seen` */
    HG_OPERATION_DAMAGE,        /* what must be known of a damaged table without loading it */
    HG_OPERATION_PAIR,          /* adds the pair with this number */
    HG_OPERATION_EXPIRE_PAIRS,  /* removes those with a lower number */
    HG_OPERATION_WRITE,         /* announces a write, under a number that no other has */
    HG_OPERATION_WRITE_ENDED,   /* withdraws that: the history has its outcome */
    HG_OPERATION_DROP_DATABASE, /* its tables are gone. Loaded: this table went so, after its history */
    HG_OPERATION_GAP,           /* changes were missed. Loaded: after this table's history */
    HG_OPERATION_VALUE,         /* sets the value with this name */
    HG_OPERATION_COUNT,
} HgOperationKind;

/* What its kind does not use may stay zero. */
typedef struct {
    HgOperationKind kind;
    HgSlice catalog;
    HgSlice database;
    HgSlice name;
    uint64_t number;
    HgSlice data;
} HgOperation;

/* What a change's maker says of it. */
enum {
    HG_CHANGE_URGENT = 1 << 0,   /* it has a write or a head, so a call waits for it */
    HG_CHANGE_OVERRIDE = 1 << 1, /* it announces what may be an override */
    HG_CHANGE_FIRST_HEAD =
        1 << 2, /* a read waits for it, but only for this guard's store: a crawler makes many */
};

/* An operation on this table, or database, as yet without data. */
HgOperation hg_operation_on(HgOperationKind kind, const HgName *name, uint64_t number);

/* Adds to a change that began with hg_coder_new. */
void hg_change_add(HgCoder *change, HgOperation operation);

/* Reads the next operation, which borrows the change's bytes. False at the end, and at a fault. */
bool hg_change_next(HgCoder *change, HgOperation *operation);

/* Whether these bytes are a whole change in this version's format. */
bool hg_change_is_valid(HgSlice change);
