/* The chains of all tables, following each through its renames. */
#pragma once

#include "audit/report/repair.h"

typedef struct HgTables HgTables;

/* With a `window`, as for hg_chain_new, chains fold. With `spared`, a set of HgName that it borrows while
 * records come, the chains of all other tables are pruned, for a report that shows no events. With either,
 * tables that have neither a pointer nor a finding are forgotten. */
HgTables *hg_tables_new(guint window, GHashTable *spared);
void hg_tables_free(HgTables *tables);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgTables, hg_tables_free)

/* Takes the next record of any table. `rule` is as for hg_chain_add. */
void hg_tables_add(HgTables *tables, const HgRecord *record, HgSlice rule);

/* The chain that has this name, or else the last that had it; NULL if none. Not with a window. */
HgChain *hg_tables_find(const HgTables *tables, const HgName *name);

/* Assesses and lists the chains with findings, or only those that lack commits now, the worst first. */
void hg_tables_list(HgTables *tables, bool damaged, GPtrArray *listed);

/* A pruned chain takes a pointer that it has forgotten for a new one. So, where none is spared, it doubts
 * each new pointer that came by no commit, and is to be told afterwards of every pointer that a record
 * showed. */
bool hg_tables_have_doubts(const HgTables *tables);
void hg_tables_recall(HgTables *tables, HgPointer pointer, int64_t time);

/* The HgName of each table that went back further than its pruned chain reached. The array is borrowed. */
GPtrArray *hg_tables_misjudged(HgTables *tables);

/* Whether it is a finding, or can show a pointer or a name change. */
bool hg_record_can_matter(const HgRecord *record);

/* The record's table, and its new name or NULL. */
HgName *hg_record_name(const HgRecord *record);
HgName *hg_record_new_name(const HgRecord *record);
