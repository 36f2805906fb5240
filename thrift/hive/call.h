/* What the calls that are buffered whole say. Each reader takes a call of its own HgMethodKind, and borrows
 * slices from the call's bytes. One that is not whole, or lacks what the server needs, reads as false or
 * nothing.
 *
 * Drops need no reader: `names` of the message holds the table, or for drop_database the database. */
#pragma once

#include "thrift/hive/table.h"
#include "thrift/message.h"

/* The struct with a whole call's own fields: its request if it has one, or else its arguments. */
HgValue hg_call_fields(const HgMessage *call);

/* The call's `names` as a server with this default catalog understands them, or NULL if they stay as they
 * are. If the default is not known, an alter's table shows it. The readers below follow the message's
 * `names`. */
GPtrArray *hg_call_resolve_names(const HgMessage *call, const char *default_catalog);

/* The write goes through only if the stored parameter `key` is `value`. Both are absent if there is none. */
typedef struct {
    HgSlice key;
    HgSlice value;
} HgExpectation;

typedef struct {
    HgName *name;     /* the table that the arguments address */
    HgName *new_name; /* the one that `table` gives itself; equal to `name` unless this is a rename */
    HgTable *table;
    HgParameters context;
    HgExpectation expected; /* from the request's fields, or else the context */
} HgAlter;

bool hg_call_read_alter(const HgMessage *call, HgAlter *alter);
void hg_alter_clear(HgAlter *alter);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HgAlter, hg_alter_clear)

/* One table's share of update_table_params, which replaces all its parameters. */
typedef struct {
    HgName *name;
    HgValue map;
    HgParameters parameters; /* those in the map */
    HgExpectation expected;
} HgParameterUpdate;

/* An array of HgParameterUpdate that clears its elements. Never NULL. */
GArray *hg_call_read_updates(const HgMessage *call);

/* The table that a create sends, or NULL. */
HgTable *hg_call_read_create(const HgMessage *call);

/* Whether a get_table_objects call asks for only some of the tables' fields. */
bool hg_call_is_projected(const HgMessage *call);

/* Whether a read of tables asks for statistics with them, or lets the server fit them to its capabilities. */
bool hg_call_may_be_transformed(const HgMessage *call);

/* The user of set_ugi. */
HgSlice hg_call_read_user(const HgMessage *call);

/* The calls on locks and transactions. What a call does not say is absent, or 0. The tables of `lock` are the
 * message's `names`. */
typedef struct {
    int64_t lock;
    int64_t transaction;
    HgSlice user;
    HgSlice host;
    HgSlice agent;
    bool exclusive; /* any of its components keeps all other writers out */
    bool first_is_exclusive;
} HgLockCall;

HgLockCall hg_call_read_lock(const HgMessage *call);
