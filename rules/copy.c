#include "rules/copy.h"

#define LIFETIME (10 * G_TIME_SPAN_SECOND)

void hg_copy_note(HgCopy *copy, const HgName *name, const HgState *state, int64_t now)
{
    HgCopy noted = {hg_name_ref(name), hg_state_ref(state), .time = now};
    hg_copy_clear(copy);
    *copy = noted;
}

HgCopy hg_copy_take(HgCopy *copy, int64_t now)
{
    if (now - copy->time > LIFETIME)
        hg_copy_clear(copy);
    HgCopy taken = *copy;
    *copy = (HgCopy){0};
    return taken;
}

const HgState *hg_copy_of(const HgCopy *copy, const HgName *name)
{
    return copy->name && hg_name_equal(copy->name, name) ? copy->state : NULL;
}

void hg_copy_clear(HgCopy *copy)
{
    g_clear_pointer(&copy->name, hg_name_unref);
    g_clear_pointer(&copy->state, hg_state_unref);
}
