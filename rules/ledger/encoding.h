/* What the ledger keeps in a store, as the operations of a change. Any change to their data, or to how a
 * state is hashed, needs a new HG_STORE_FORMAT and a way to read the old one. */
#pragma once

#include "rules/ledger/change.h"
#include "rules/ledger/watch.h"

/* A table's history, and how far a store has that. Zeroed, it is blank, and the store has nothing. */
typedef struct {
    HgHistory history;
    uint64_t checksum;    /* of the history as it was last saved or loaded */
    uint64_t trail_first; /* the numbers of the trail's entries that the store has */
    uint64_t trail_end;
} HgLedgerEntry;

/* Adds to `change` what the store lacks, if anything. Its cost does not grow with the trail. */
void hg_ledger_entry_save(HgLedgerEntry *entry, const HgName *name, HgCoder *change);

/* Fills a zeroed entry from what a store has loaded. Writes that were announced and never ended count as
 * unanswered. False if any part was malformed. */
bool hg_ledger_entry_load(HgLedgerEntry *entry, HgCoder loaded);

/* What is known of a damaged table without its history. */
typedef struct {
    HgDamage damage;
    bool held;
} HgDamageNote;

/* False if the bytes are malformed, which leaves nothing to free. */
bool hg_damage_note_decode(HgDamageNote *note, HgSlice bytes);

/* A write that may be in a server. */
typedef struct {
    HgState *state; /* NULL if its effect is not known */
    bool may_override;
} HgAnnouncement;

void hg_announcement_save(HgAnnouncement write, const HgName *name, uint64_t number, HgCoder *change);
