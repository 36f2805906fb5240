#include "rules/mend.h"

/* A restore makes stragglers, whose end asks for another check. Past this, the next call takes over. */
#define ROUNDS_MAX 8

typedef struct {
    HgName *name;
    bool due;
} Table;

struct HgMend {
    GArray *tables;
    size_t visits;   /* to the tables, round after round */
    HgStored stored; /* the table at hand, if it has a name */
};

static void clear_table(gpointer table)
{
    hg_name_unref(((Table *)table)->name);
}

HgMend *hg_mend_new(HgCall *call)
{
    HgMend *mend = g_new(HgMend, 1);
    *mend = (HgMend){g_array_new(FALSE, FALSE, sizeof(Table)), .stored = {.call = call}};
    g_array_set_clear_func(mend->tables, clear_table);
    return mend;
}

bool hg_mend_free(HgMend *mend)
{
    bool restoring = mend->stored.head;
    if (restoring)
        hg_stored_take_restore(&mend->stored, HG_OUTCOME_UNKNOWN);
    hg_stored_clear(&mend->stored);
    g_array_unref(mend->tables);
    g_free(mend);
    return restoring;
}

void hg_mend_add(HgMend *mend, const HgName *name, bool due)
{
    Table table = {hg_name_ref(name), due};
    g_array_append_val(mend->tables, table);
}

static bool take_next_table(HgMend *mend)
{
    HgStored *stored = &mend->stored;
    hg_stored_clear(stored);
    *stored = (HgStored){.call = stored->call};
    while (!stored->name && mend->visits < (size_t)ROUNDS_MAX * mend->tables->len) {
        Table *table = &g_array_index(mend->tables, Table, mend->visits++ % mend->tables->len);
        if (table->due || hg_claim_view(stored->call->claim, table->name).unchecked)
            stored->name = table->name;
        table->due = false;
    }
    return stored->name;
}

bool hg_mend_step(HgMend *mend)
{
    HgStored *stored = &mend->stored;
    if (hg_stored_needs_restore(stored) && !hg_stored_is_backing_off(stored) &&
        hg_call_may_write(stored->call)) {
        hg_stored_restore(stored);
        return true;
    }
    if ((!stored->name || stored->checked) && !take_next_table(mend))
        return false;
    /* A read that got in now could take the stale copy, and write it back after the restore. */
    if (stored->call->policy->fence != HG_FENCE_OFF)
        hg_claim_close(stored->call->claim);
    hg_stored_check(stored);
    return true;
}

void hg_mend_reply(HgMend *mend, const HgMessage *reply, const char *problem)
{
    if (mend->stored.head)
        hg_stored_take_restore(&mend->stored,
                               hg_message_is_success(reply) ? HG_OUTCOME_APPLIED : HG_OUTCOME_FAILED);
    else
        hg_stored_take_check(&mend->stored, reply, problem);
}
