/* Puts the lines of any logs into the order in which things happened: by time, except that the commit of a
 * pointer goes before whatever builds on it. A line that is in two logs counts once. Memory stays flat. */
#pragma once

#include "audit/report/tables.h"

typedef struct HgOrder HgOrder;

/* With `one_table`, all lines are taken to be of one table, under whatever name. */
HgOrder *hg_order_new(bool one_table);
void hg_order_free(HgOrder *order);

/* The lines that follow are of another log, whose first record has this time. */
void hg_order_begin_log(HgOrder *order, int64_t start);

/* `record` is what `text` says, and `name` is its table. */
bool hg_order_add(HgOrder *order, HgSlice text, const HgRecord *record, const HgName *name, GError **error);

/* Adds all lines to `tables`, and settles its doubts. It may be called again. */
bool hg_order_feed(HgOrder *order, HgTables *tables, GError **error);
