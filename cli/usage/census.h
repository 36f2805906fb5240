/* The use of each table, summed over several stores, and under the name that the table has now. */
#pragma once

#include "store/usage.h"

typedef struct {
    HgName *name;
    GBytes *use;     /* an encoded HgTableUse; NULL if the guards saw none */
    int64_t created; /* 0 if it is not known */
    int64_t last_read;
    bool exists; /* the metastore lists it */
} HgCensusTable;

typedef struct {
    char **ignored_users;
    const GArray *ignored_sources; /* HgNetwork */
    const GPtrArray *existing;     /* the HgName values that the metastore lists */
    bool one_catalog;              /* the server has none, so it takes every catalog for the usual one */
} HgCensusOptions;

/* Reads the HgUsageFile values. Returns HgCensusTable values in the order of their names, or NULL. */
GPtrArray *hg_census_take(const GPtrArray *files, const HgCensusOptions *options, GError **error);
