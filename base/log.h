/* A running guard's diagnostics: one timed line each on standard error, which may stall without stalling the
 * loop. */
#pragma once

#include <glib.h>

/* The time between two calls of hg_log_counts. */
#define HG_LOG_COUNT_INTERVAL G_TIME_SPAN_MINUTE

/* Takes over the program's g_message and g_warning, and libevent's. */
void hg_log_start(void);

/* Writes the counts and what is queued, and gives them back. No other thread may be logging. */
void hg_log_stop(void);

/* Warns of a failure that may repeat: the first of its kind is logged, and the others are counted. `kind` is
 * the line without what differs each time, such as a port; NULL stands for the line itself. Any thread may
 * call this and the next two. */
void hg_log_failure(const char *kind, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Writes the counts of the kinds that begin with `prefix`, and forgets them. */
void hg_log_recovered(const char *prefix);

/* Writes how often each kind has repeated, and forgets those that have not occurred since the last call. */
void hg_log_counts(void);
