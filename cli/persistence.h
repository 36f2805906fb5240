/* Connects the ledger to its store, and says when this guard may write. */
#pragma once

#include "proxy/session/session.h"
#include "store/store.h"

typedef struct HgPersistence HgPersistence;

/* Opens the store for a guard that listens on `addresses`, an array of HgAddress. It fails only for a store
 * of a later format, and for a state-dir that was set and cannot be used. */
HgPersistence *hg_persistence_start(HgSessionContext *context, HgSessions *sessions, const GArray *addresses,
                                    GError **error);

/* After the sessions have ended. It hands over first. */
void hg_persistence_free(HgPersistence *persistence, bool orderly);

HgStore *hg_persistence_store(const HgPersistence *persistence);

/* False while another guard owns the store, or may have left a write in a server. */
bool hg_persistence_may_write(const HgPersistence *persistence);

/* Once the context has its cluster: has the store follow the leader's, as soon as it is this guard's. */
void hg_persistence_join_cluster(HgPersistence *persistence);

/* In a tick: has the calls that wait for a change to be saved look again. */
void hg_persistence_resume(HgPersistence *persistence);

/* In a tick: lets the next guard own the store. With `orderly`, no write is left in a server. */
void hg_persistence_hand_over(HgPersistence *persistence, bool orderly);
