#include "rules/explain.h"

#include "base/text.h"
#include "rules/remedy.h"

#define CHANGES_NAMED 8

#define READ_AGAIN "Read the table again and repeat the change."
#define OR_OVERRIDE                                                                                          \
    " To do this on purpose, use hms-guard repair, or also set the table parameter '" HG_KEY_REPLACES        \
    "' to the stored " HG_KEY_POINTER "."
/* No SQL statement both sets one parameter and unsets another. */
#define OR_EMPTY_IT                                                                                          \
    " To remove one on purpose, set it to '' and, in the same statement, the table parameter "               \
    "'" HG_KEY_REPLACES "' to the stored " HG_KEY_POINTER "; then unset it."
#define TRY_AGAIN "Nothing was written; try again."

static const struct {
    const char *why;
    const char *advice;
} texts[HG_REASON_COUNT] = {
    [HG_REASON_OVERRIDE] = {"the call carries the override", NULL},
    [HG_REASON_VIEW_REPLACED] = {"the call replaces a materialized view", NULL},
    [HG_REASON_ROLLBACK] = {"the call rolls back to an earlier " HG_KEY_POINTER ", and names the stored one",
                            NULL},
    [HG_REASON_DELTA_RESET] = {"the call removes " HG_KEY_POINTER " from a Delta table that it has just read",
                               NULL},
    [HG_REASON_EXPECTATION_FAILED] = {"the parameter that the call expects has another value", READ_AGAIN},
    [HG_REASON_TOUCH] = {"the call changes only the access time", NULL},
    [HG_REASON_STALE_STATISTICS] = {"the call sets the access time in a copy with stale statistics",
                                    READ_AGAIN},
    [HG_REASON_STALE_TOUCH] = {"the call sets the access time in a stale copy, which would undo a commit",
                               READ_AGAIN},
    [HG_REASON_OUTDATED_TOUCH] = {"the call sets the access time in a stale copy, which would undo changes",
                                  READ_AGAIN},
    [HG_REASON_MIRROR_COMMIT] = {"the call moves a mirror to a later file", NULL},
    [HG_REASON_MIRROR_ROLLBACK] = {"the call rolls back a mirror that it has just read", NULL},
    [HG_REASON_COMMIT] = {"the call is a commit that builds on the stored table", NULL},
    [HG_REASON_RESENT] = {"the call repeats a commit that is already stored", "Do not commit it again."},
    [HG_REASON_STALE_CHANGE] = {"the call was made from a stale copy, which would undo a commit", READ_AGAIN},
    [HG_REASON_STALE_POINTER] = {"the call carries an earlier " HG_KEY_POINTER ", which would undo a commit",
                                 READ_AGAIN OR_OVERRIDE},
    [HG_REASON_CONFLICT] = {"another commit came first", "Read the table again and repeat the commit."},
    [HG_REASON_FORK] = {"the call's " HG_KEY_POINTER " does not build on the stored one, which would be lost",
                        READ_AGAIN OR_OVERRIDE},
    [HG_REASON_BARE_COPY] = {"the call leaves out the Iceberg parameters, which would lose every commit",
                             READ_AGAIN OR_EMPTY_IT},
    [HG_REASON_POINTER_DROPPED] = {"the call removes " HG_KEY_POINTER " or " HG_KEY_TABLE_TYPE
                                   ", without which the table cannot be read",
                                   "Keep both parameters." OR_EMPTY_IT},
    [HG_REASON_TOUCH_WITH_CHANGES] =
        {"the call sets a new access time together with other changes, which may "
         "come from a stale copy",
         "Read the table again, and change the access time and the rest in "
         "separate calls."},
    [HG_REASON_PLAIN] = {"the call leaves " HG_KEY_POINTER " as it is", NULL},
    [HG_REASON_UNCHECKED_POINTER] =
        {"the stored table could not be read, so the call might undo a commit",
         "Make sure that the table exists and that this user may read it, and try "
         "again."},
    [HG_REASON_UNCHECKED] = {"the stored table could not be read", NULL},
    [HG_REASON_UNSEEN] = {"too little of the table had been seen to judge the call", NULL},
    [HG_REASON_OVERTAKEN] = {"the call is a commit that a later one has already built on", NULL},
    [HG_REASON_UNREAD] = {"the call could not be read whole", NULL},
    [HG_REASON_UNSENT] = {"the connection ended before the call was sent", NULL},
    [HG_REASON_SERVER_REFUSED] = {"the server refused the call", NULL},
    [HG_REASON_CREATE] = {"the call creates the table", NULL},
    [HG_REASON_DROP] = {"the call drops the table", NULL},
    [HG_REASON_OTHER_TABLE] = {"the call was blocked for another of its tables", NULL},
    [HG_REASON_FENCE_TIMEOUT] = {"the call waited for the table longer than fence-timeout", TRY_AGAIN},
    [HG_REASON_NO_LEADER] = {"no guard was the leader, or owned the store, within fence-timeout", TRY_AGAIN},
    [HG_REASON_TOUCH_SKIPPED] = {"the call changes only the access time, and was skipped after fence-wait",
                                 NULL},
    [HG_REASON_HELD] =
        {"the table went back to an earlier state and lacks a commit, which this one would give "
         "up for good",
         "Its commits are held until somebody decides."},
    [HG_REASON_NOT_RESTORED] = {"a stale copy has undone a commit, and that could not be restored",
                                "Any alter by a user who may write the table restores it; then try again."},
};

/* The names of the parameters and fields that the call changes, as HgSlice. */
static GArray *list_changes(const HgTableWrite *write)
{
    GArray *changes = g_array_new(FALSE, FALSE, sizeof(HgSlice));
    if (write->stored.state && write->sent && (write->alter || write->update)) {
        HgDifferences differences = hg_state_differences(write->stored.state, write->sent);
        for (HgDifference difference; hg_differences_next(&differences, &difference);)
            g_array_append_val(changes, difference.name);
    } else if (write->update) {
        for (size_t i = 0; i < write->update->parameters.count; i++)
            g_array_append_val(changes, write->update->parameters.items[i].key);
    }
    if (write->new_name && !hg_slice_equal(write->name->database, write->new_name->database))
        g_array_append_val(changes, HG_LITERAL("dbName"));
    if (write->new_name && !hg_slice_equal(write->name->table, write->new_name->table))
        g_array_append_val(changes, HG_LITERAL("tableName"));
    return changes;
}

static void append_why(GString *out, const HgTableWrite *write, const HgJudgement *judgement,
                       const GArray *changes)
{
    HgReason reason = judgement->reason;
    g_string_append(out, texts[reason].why);
    size_t count =
        reason == HG_REASON_TOUCH_WITH_CHANGES || reason == HG_REASON_OUTDATED_TOUCH ? changes->len : 0;
    for (size_t i = 0; i < MIN(count, CHANGES_NAMED); i++) {
        g_autofree char *name = hg_text_printable(g_array_index(changes, HgSlice, i));
        g_string_append_printf(out, "%s%s", i ? ", " : " (", name);
    }
    if (count > CHANGES_NAMED)
        g_string_append_printf(out, " and %zu more", count - CHANGES_NAMED);
    if (count)
        g_string_append_c(out, ')');
    const char *detail = reason == HG_REASON_FENCE_TIMEOUT ? write->call->held_up_by : write->stored.problem;
    if (detail)
        g_string_append_printf(out, ": %s", detail);
}

static HgSlice stored_location(const HgTableWrite *write)
{
    return write->stored.state ? write->stored.state->location : HG_NO_SLICE;
}

/* Each command has a line of its own, so that it can be pasted. */
static void append_ways_out(GString *out, const HgTableWrite *write)
{
    char text[HG_ADDRESS_TEXT_MAX];
    const char *guard = write->call->guard.port ? hg_address_text(&write->call->guard, text) : NULL;
    HgSlice lost = hg_slice_of_bytes(hg_stored_history(&write->stored)->regressed.lost);
    g_autofree char *repoint = hg_remedy_repoint(write->name, guard, lost, stored_location(write));
    g_autofree char *accept = hg_remedy_accept(write->name, guard);
    g_string_append_printf(out, "\nTo put the lost commit back, if its files are sound:\n  %s", repoint);
    g_string_append_printf(out, "\nTo keep the table as it is:\n  %s", accept);
}

char *hg_explain_block(const HgTableWrite *write)
{
    const HgJudgement *judgement = &write->judgement;
    g_autoptr(GArray) changes = list_changes(write);
    g_autofree char *name = hg_name_printable(write->name);
    GString *out = g_string_new("hms-guard: refused ");
    hg_text_append(out, hg_header_name(&write->call->message.header));
    g_string_append_printf(out, " on %s (rule %s): ", name, hg_rule_name(judgement->rule));
    append_why(out, write, judgement, changes);
    const char *advice = texts[judgement->reason].advice;
    g_string_append_printf(out, ". %s",
                           advice ? advice : "The rule is set to block; ask the guard's operator.");

    /* A caller who sent no pointer is not shown one. */
    bool sent_pointer = hg_table_write_parameter(write, HG_KEY_POINTER).len;
    if (sent_pointer && stored_location(write).len) {
        const char *conflict =
            " " HG_CONFLICT_OPENING " The parameter value for key '" HG_KEY_POINTER "' is '";
        g_string_append(out, judgement->conflict_text ? conflict : " The stored " HG_KEY_POINTER " is '");
        hg_text_append(out, stored_location(write));
        g_string_append(out, "'.");
    }
    if (sent_pointer && judgement->rule == HG_RULE_REGRESSED)
        append_ways_out(out, write);
    /* No name from the wire may bring the conflict text in. */
    char *quoted = judgement->conflict_text ? NULL : strstr(out->str, HG_CONFLICT_OPENING);
    for (; quoted; quoted = strstr(quoted, HG_CONFLICT_OPENING))
        *quoted = '?';
    return g_string_free(out, FALSE);
}

/* One sentence. */
static char *explain_reason(const HgTableWrite *write, const HgJudgement *judgement, const GArray *changes)
{
    static const char *const rewrites[] = {
        [HG_REWRITE_NONE] = "",
        [HG_REWRITE_NOTHING] = "; it needs no second write",
        [HG_REWRITE_ACCESS_TIME] = "; the rewrite keeps only the access time",
        [HG_REWRITE_DIFFERENCES] = "; the rewrite keeps only the caller's own changes",
        [HG_REWRITE_PARAMETERS] = "; the rewrite keeps only the parameters that it sets",
    };
    GString *out = g_string_new(NULL);
    append_why(out, write, judgement, changes);
    if (judgement->verdict == HG_VERDICT_REWRITE)
        g_string_append(out, rewrites[judgement->rewrite]);
    else if (judgement->by_policy)
        g_string_append_printf(out, "; the rule is set to %s",
                               judgement->verdict == HG_VERDICT_PASS ? "audit" : "block");
    g_string_append_c(out, '.');
    out->str[0] = g_ascii_toupper(out->str[0]);
    return g_string_free(out, FALSE);
}

void hg_explain_write(const HgTableWrite *write, HgDelivery delivery)
{
    const HgCall *call = write->call;
    HgJudgement judgement = write->judgement;
    /* That it passed only because the policy audits these rules is the more important fact to record. */
    if (judgement.verdict == HG_VERDICT_PASS && (call->held_up_by || write->breaks_hold)) {
        judgement = hg_judgement_of(call->held_up_by ? HG_REASON_FENCE_TIMEOUT : HG_REASON_HELD);
        hg_judgement_apply(&judgement, HG_ACTION_AUDIT);
    }
    g_autoptr(GArray) changes = list_changes(write);
    g_autofree char *reason = explain_reason(write, &judgement, changes);
    HgRecord record = {
        .renamed_database = write->new_name ? write->new_name->database : HG_NO_SLICE,
        .renamed_table = write->new_name ? write->new_name->table : HG_NO_SLICE,
        .verdict = judgement.verdict,
        .rule = judgement.rule,
        .reason = hg_slice_of(reason),
        .stored_location = stored_location(write),
        .sent_location = hg_table_write_parameter(write, HG_KEY_POINTER),
        .previous_location = hg_table_write_parameter(write, HG_KEY_PREVIOUS),
        .snapshot = hg_table_write_snapshot(write),
        .changes = (const HgSlice *)changes->data,
        .change_count = changes->len,
        .outcome = call->outcome,
        .delivered = delivery == HG_CLIENT_PRESENT,
    };
    hg_call_report(call, write->name, &record);
    hg_report_alert(call, write->new_name ? write->new_name : write->name, &write->alert, HG_OUTCOME_APPLIED,
                    NULL);
}
