/* What a store, or another guard, gives the ledger. Each piece is an operation's kind and its data, which is
 * sealed here, since no mutation would get a checksum right. */
#include "rules/ledger/ledger.h"
#include "tests/fuzz/support.h"

static GBytes *seal(HgSlice content)
{
    HgCoder coder = hg_coder_new();

    g_string_append_len(coder.out, content.len ? content.data : "", (gssize)content.len);
    return hg_coder_seal(&coder);
}

static GBytes *change_of(HgSlice script, const HgName *name)
{
    HgCoder change = hg_coder_new();
    uint64_t pairs = 0;

    for (FuzzPiece piece; fuzz_next_piece(&script, &piece);) {
        g_autoptr(GBytes) data = seal(piece.bytes);
        HgOperationKind kind = (piece.code & 0xf) % HG_OPERATION_COUNT;
        pairs += piece.code >> 4;
        HgOperation operation = hg_operation_on(kind, name, pairs);
        operation.data = hg_slice_of_bytes(data);
        hg_change_add(&change, operation);
        pairs += kind == HG_OPERATION_PAIR;
    }
    return hg_coder_seal(&change);
}

/* Gives the change that saves all that was loaded, and the checksum of its history. */
static GBytes *load_and_save(HgSlice loaded, const HgName *name, bool *intact, uint64_t *checksum)
{
    HgLedgerEntry entry = {0};
    HgCoder change = hg_coder_new();

    *intact = hg_ledger_entry_load(&entry, hg_coder_open(loaded));
    hg_history_trim(&entry.history, 2);
    entry = (HgLedgerEntry){.history = entry.history};
    hg_ledger_entry_save(&entry, name, &change);
    *checksum = entry.checksum;
    hg_history_clear(&entry.history);
    return hg_coder_seal(&change);
}

/* Whatever was loaded must be saved as a history that loads whole. */
static void check_history(HgSlice loaded, const HgName *name)
{
    bool intact = false;
    uint64_t first = 0;
    uint64_t second = 0;

    g_autoptr(GBytes) saved = load_and_save(loaded, name, &intact, &first);
    g_assert_true(hg_change_is_valid(hg_slice_of_bytes(saved)));
    g_bytes_unref(load_and_save(hg_slice_of_bytes(saved), name, &intact, &second));
    g_assert_true(intact);
    g_assert_cmpuint(first, ==, second);
}

static void check_summary(GBytes *loaded)
{
    HgLedger *ledger = hg_ledger_new(&(HgTime){0});

    /* With no store, the summary's sequence is 0. */
    hg_ledger_take_loaded(ledger, 0, loaded);
    g_assert_cmpuint(hg_ledger_stats(ledger).tables, ==, 0);
    hg_ledger_free(ledger);
}

void fuzz_one(HgSlice input)
{
    g_autoptr(HgName) name = hg_name_new(HG_NO_SLICE, HG_LITERAL("db"), HG_LITERAL("t"));
    g_autoptr(GBytes) scripted = change_of(input, name);
    g_autoptr(GBytes) raw = seal(input);

    g_assert_true(hg_change_is_valid(hg_slice_of_bytes(scripted)));
    hg_change_is_valid(input);
    hg_change_is_valid(hg_slice_of_bytes(raw));
    check_history(hg_slice_of_bytes(scripted), name);
    check_history(hg_slice_of_bytes(raw), name);
    check_summary(scripted);
    check_summary(raw);
}
