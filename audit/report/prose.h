/* Records, chains and summaries as text for people. All of it is printable. */
#pragma once

#include "audit/report/summary.h"

/* The names in `history --format json`. */
const char *hg_link_kind_name(HgLinkKind kind);
const char *hg_fate_name(HgFate fate);

/* "10.0.0.7:40112 flink". The port is left out if it is 0. */
void hg_prose_caller(GString *out, HgSlice source_ip, uint16_t port, HgSlice user);

/* The caller, the method and the time. */
void hg_prose_suspect(GString *out, const HgSuspect *suspect);

/* " (snapshot 42, about 250 rows, Flink checkpoint 7)", or as much of it as is known. */
void hg_prose_snapshot(GString *out, HgSnapshot snapshot);

/* The word or two that a link goes by. */
const char *hg_prose_label(const HgLink *link);

/* A sentence on the link, or absent. It is not printable yet. */
HgSlice hg_prose_explanation(const HgLink *link);

/* What the link did to its files, such as "lost". */
const char *hg_prose_files_label(const HgLink *link);

/* The pointer without its directory. */
HgSlice hg_prose_file_name(HgSlice location);

/* A finding, as a paragraph. */
void hg_prose_finding(GString *out, const HgRecord *record);

/* Every link of the chain. */
void hg_prose_write_links(const HgChain *chain, FILE *out);

/* The offenders, the repairs, the notes, the counts and the headline. */
void hg_prose_write_summary(const HgSummary *summary, FILE *out);
