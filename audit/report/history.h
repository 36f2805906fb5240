/* What `history` prints. */
#pragma once

#include "audit/report/report.h"

/* Writes what hg_excerpt_read found, in any format but JUnit. JSON is one object for each table. */
void hg_history_write(const HgSummary *summary, HgFormat format, FILE *out);
