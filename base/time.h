/* Times and durations, all in microseconds. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Deadlines use the steady clock, so that a jump of the wall clock moves none. */
typedef struct {
    int64_t wall;
    int64_t steady;
} HgTime;

#define HG_NEVER INT64_MAX

#define HG_MILLISECONDS(count) ((int64_t)(count)*1000)

/* The sum, or HG_NEVER if that is less. The duration must not be negative. */
static inline int64_t hg_time_after(int64_t time, int64_t duration)
{
    return MIN(time, HG_NEVER - duration) + duration;
}

typedef struct {
    char text[sizeof "2025-03-04T15:19:21.855Z"];
} HgTimeText;

/* Microseconds since 1970 as RFC 3339 in UTC. `hg_time_text(time).text` can be a function's argument. */
HgTimeText hg_time_text(int64_t time);
void hg_time_append(GString *out, int64_t time);
