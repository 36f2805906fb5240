#include "rules/ledger/change.h"

static void code_operation(HgCoder *coder, HgOperation *operation)
{
    operation->kind = (HgOperationKind)hg_code_choice(coder, operation->kind, HG_OPERATION_COUNT - 1);
    operation->catalog = hg_code_slice(coder, operation->catalog);
    operation->database = hg_code_slice(coder, operation->database);
    operation->name = hg_code_slice(coder, operation->name);
    operation->number = hg_code_number(coder, operation->number);
    operation->data = hg_code_slice(coder, operation->data);
}

HgOperation hg_operation_on(HgOperationKind kind, const HgName *name, uint64_t number)
{
    return (HgOperation){kind, name->catalog, name->database, name->table, .number = number};
}

void hg_change_add(HgCoder *change, HgOperation operation)
{
    code_operation(change, &operation);
}

bool hg_change_next(HgCoder *change, HgOperation *operation)
{
    if (!change->rest.len)
        return false;
    *operation = (HgOperation){0};
    code_operation(change, operation);
    return !change->failed;
}

bool hg_change_is_valid(HgSlice change)
{
    HgCoder reader = hg_coder_open(change);
    for (HgOperation operation; hg_change_next(&reader, &operation);) {
    }
    return hg_coder_is_done(&reader);
}
