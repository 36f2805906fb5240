/* The state of a running guard, as the admin port shows it. */
#pragma once

#include "proxy/admin/metrics.h"

/* What the page remembers of the records: the latest findings, who caused most, and the pointers of the
 * tables that changed last. Each has a fixed size; the audit log has the rest. */
typedef struct HgRecent HgRecent;

HgRecent *hg_recent_new(void);
void hg_recent_free(HgRecent *recent);
void hg_recent_add(HgRecent *recent, const HgRecord *record);

/* The status page's JSON. Its lists have fixed bounds. */
GBytes *hg_status_json(const HgFigures *figures, const HgCounts *counts, const HgRecent *recent);

/* The page's files. */
extern const char hg_status_html[];
extern const char hg_status_css[];
extern const char hg_status_js[];
