#include "rules/caller.h"

#define COPY_LIFETIME (10 * G_TIME_SPAN_SECOND)

HgCaller *hg_caller_new(const HgAddress *address, uint64_t connection)
{
    HgCaller *caller = g_rc_box_new0(HgCaller);
    caller->address = *address;
    caller->connection = connection;
    return caller;
}

HgCaller *hg_caller_ref(HgCaller *caller)
{
    return g_rc_box_acquire(caller);
}

static void clear_caller(gpointer data)
{
    HgCaller *caller = data;
    g_clear_pointer(&caller->user, g_bytes_unref);
    g_bytes_unref(caller->login);
    g_free(caller->certificate);
    hg_copy_clear(&caller->copy);
}

void hg_caller_unref(HgCaller *caller)
{
    g_rc_box_release_full(caller, clear_caller);
}

void hg_copy_note(HgCopy *copy, const HgName *name, const HgState *state, int64_t now)
{
    HgCopy noted = {hg_name_ref(name), hg_state_ref(state), .time = now};
    hg_copy_clear(copy);
    *copy = noted;
}

HgCopy hg_copy_take(HgCopy *copy, int64_t now)
{
    if (now - copy->time > COPY_LIFETIME)
        hg_copy_clear(copy);
    HgCopy taken = *copy;
    *copy = (HgCopy){0};
    return taken;
}

void hg_copy_clear(HgCopy *copy)
{
    g_clear_pointer(&copy->name, hg_name_unref);
    g_clear_pointer(&copy->state, hg_state_unref);
}
