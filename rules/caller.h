/* Who is on one connection, and what it has read. */
#pragma once

#include "base/address.h"
#include "rules/ledger/state.h"

/* The table that a connection read last, as hashes; zeroed, it is none. It shows what a write on that
 * connection was made from, but mostly proves nothing: a pooled client reads on one connection and writes on
 * another. */
typedef struct {
    HgName *name;
    HgState *state;
    int64_t time; /* of the read, by the steady clock */

    /* Set while the read may stand in for a check: it is the connection's last call, and no write overlapped
     * it. */
    int64_t lock;   /* the Hive lock that it was made under, or else 0 */
    int64_t began;  /* by the steady clock */
    uint64_t ended; /* by the fence's */
} HgCopy;

/* The calls that a connection's server has turned out not to know. */
enum {
    HG_LACKS_CHECK_REQUEST = 1 << 0,
    HG_LACKS_GET_TABLE = 1 << 1,
    HG_LACKS_GET_TABLES = 1 << 2,
};

/* Reference-counted, since a suspect is named after its connection has gone. */
typedef struct {
    HgAddress address;
    bool has_left; /* set by the driver, when the connection has ended */
    uint64_t connection;
    GBytes *user;          /* from the transport or set_ugi, as the engine sees them; NULL if unknown */
    GBytes *login;         /* whom a Kerberos ticket names, set by the driver. Calls make it their user */
    char *certificate;     /* set by the driver; NULL if there is none */
    unsigned server_lacks; /* HG_LACKS_ bits, set by the rules */
    bool catalog_seen;     /* its server has returned a table of the default catalog */
    HgCopy copy;
} HgCaller;

HgCaller *hg_caller_new(const HgAddress *address, uint64_t connection);
HgCaller *hg_caller_ref(HgCaller *caller);
void hg_caller_unref(HgCaller *caller);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgCaller, hg_caller_unref)

/* Replaces the copy. It only takes references, and so allocates nothing. */
void hg_copy_note(HgCopy *copy, const HgName *name, const HgState *state, int64_t now);

/* Moves the copy out, for the connection's next write. One that is too old counts as none. */
HgCopy hg_copy_take(HgCopy *copy, int64_t now);

void hg_copy_clear(HgCopy *copy);
