/* Follows one connection without touching it, and takes its calls through the rules. Shadow mode feeds it
 * from sockets, and replay from a capture. The caller advances the engine's time. */
#pragma once

#include "rules/engine.h"
#include "thrift/transport/tap.h"

/* For replay, which wants to see the calls. Either hook may be NULL. */
typedef struct {
    /* Each call, once it has arrived. */
    void (*arrived)(const HgMessage *call, void *data);
    /* Each call again, once it is over; `reply` is NULL if there was none. Setting this has all calls
     * buffered whole until then, within the budget. */
    void (*ended)(const HgMessage *call, const HgMessage *reply, void *data);
    void *data;
} HgWitness;

typedef struct {
    HgTap *tap;          /* its owner feeds this, and asks it how the connection stands */
    HgDelivery delivery; /* set by the owner, once the client has closed */
    GBytes *user;        /* lent by the owner, where a capture has left out the transport that showed it */
    unsigned writes;     /* the calls that change something, and are unanswered */
    uint64_t replies;    /* how many it has read */

    HgEngine *engine;
    HgCaller *caller;
    HgWitness witness;
} HgObserver;

/* It takes over `wire`, which may have been picked up midway. */
HgObserver *hg_observer_new(HgEngine *engine, HgWire *wire, HgCaller *caller, const HgWitness *witness);

/* Calls that are still unanswered are recorded as `unknown`. */
void hg_observer_free(HgObserver *observer);

/* The same, but hands over the wire. If the tap was at rest, enforcing can go on from here. */
HgWire *hg_observer_into_wire(HgObserver *observer);

/* The guard that made the capture gave this verdict to the oldest unanswered call, and enforced it. */
void hg_observer_set_enforced(HgObserver *observer, HgVerdict verdict);
