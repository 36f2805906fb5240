/* All that a report says besides its records, for each format to draw. */
#pragma once

#include "audit/report/tables.h"

#include <stdio.h>

typedef struct {
    const char *name; /* a literal */
    uint64_t value;
} HgCount;

/* Printable sentences. Past a hundred they are only counted. */
typedef struct {
    GPtrArray *kept;
    uint64_t total;
} HgNotes;

typedef struct {
    const char *command;
    char *subject;       /* printable */
    GArray *counts;      /* HgCount */
    HgNotes warnings;    /* what could not be judged */
    HgNotes errors;      /* why the job could not be done: no format then claims that all is well */
    HgNotes differences; /* all are kept */
    uint64_t findings;
    uint64_t allowed;  /* how many findings still pass */
    HgTables *tables;  /* or NULL */
    GPtrArray *chains; /* those of them to draw, assessed, the worst first */
    bool lists_damage; /* they are the damaged tables, pruned, so there are no events to draw */
} HgSummary;

HgSummary *hg_summary_new(const char *command, const char *subject);
void hg_summary_free(HgSummary *summary);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgSummary, hg_summary_free)

/* Appends a count. `name` must outlive the summary. */
void hg_summary_count(HgSummary *summary, const char *name, uint64_t value);

/* One sentence on how it all came out. */
char *hg_summary_headline(const HgSummary *summary);

/* The sentence may hold any bytes. */
void hg_notes_add(HgNotes *notes, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Appends `format` as HTML or XML, and escapes the arguments. They must be printable, or lines that are. */
void hg_markup_printf(GString *out, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Writes out and empties `text`. Errors stay in the stream, for ferror. */
void hg_output_drain(GString *text, FILE *out);
