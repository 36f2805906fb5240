/* Which connection a segment belongs to. A view is a connection under one pair of addresses. A capture that
 * has it before and after NAT has two views of it, which are known by a segment that both of them show. */
#pragma once

#include "audit/capture/segment.h"

typedef struct HgViews HgViews;

/* What its connection sees of a view, and may change. */
typedef struct {
    void *connection; /* NULL once it is forgotten */
    bool swapped;     /* the connection's side 0 has the higher address */
} HgView;

HgViews *hg_views_new(void);

/* All views must have been forgotten. */
void hg_views_free(HgViews *views);

/* The newest view with the segment's addresses, or NULL. `side` is then its connection's side that sent the
 * segment. */
HgView *hg_views_find(const HgViews *views, const HgSegment *segment, int *side);

/* Adds the first view of `connection`, which takes the place of any other with those addresses. */
HgView *hg_views_add(HgViews *views, const HgSegment *segment, void *connection, int *side);

/* Notes a segment of `view`. If that proves another connection to be the same one, returns that, and in
 * `twin_side` its side that sent the segment. */
void *hg_views_note(HgViews *views, HgView *view, const HgSegment *segment, int *twin_side);

/* Frees a view. */
void hg_views_forget(HgViews *views, HgView *view);
