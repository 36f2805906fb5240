/* A view of one encoded Table. */
#pragma once

#include "thrift/hive/parameters.h"
#include "thrift/message.h"

/* Distributions differ from 15 on. There, as anywhere, a field counts only with the type that is expected. */
typedef enum {
    HG_TABLE_NAME = 1,
    HG_TABLE_DATABASE = 2,
    HG_TABLE_OWNER = 3,
    HG_TABLE_CREATE_TIME = 4,
    HG_TABLE_ACCESS_TIME = 5,
    HG_TABLE_RETENTION = 6,
    HG_TABLE_STORAGE = 7,
    HG_TABLE_PARTITION_KEYS = 8,
    HG_TABLE_PARAMETERS = 9,
    HG_TABLE_VIEW_ORIGINAL_TEXT = 10,
    HG_TABLE_VIEW_EXPANDED_TEXT = 11,
    HG_TABLE_TYPE = 12,
    HG_TABLE_REWRITE_ENABLED = 15,
    HG_TABLE_OWNER_TYPE_CDH = 16,
    HG_TABLE_CATALOG = 17,
    HG_TABLE_OWNER_TYPE = 18,
} HgTableFieldId;

typedef enum {
    HG_STORAGE_COLUMNS = 1,
    HG_STORAGE_LOCATION = 2,
    HG_STORAGE_INPUT_FORMAT = 3,
    HG_STORAGE_OUTPUT_FORMAT = 4,
    HG_STORAGE_SERDE = 7,
} HgStorageFieldId;

/* Immutable and reference-counted. What the table lacks is absent, or 0. */
typedef struct {
    HgValue value; /* the whole struct */
    HgSlice catalog;
    HgSlice database; /* these three as they were sent; hg_table_name normalises them */
    HgSlice name;
    HgSlice owner;
    HgSlice type;
    HgSlice location;
    int32_t create_time;
    int32_t access_time;
    HgValue storage;
    HgValue columns;
    HgParameters parameters;
    HgValue fields[HG_TABLE_OWNER_TYPE + 1]; /* by HgTableFieldId; of each, the last that was sent */
    GBytes *bytes;                           /* in which all these lie */
} HgTable;

/* The view of `value`, which lies in `owner`. It keeps a reference to that, or if that is NULL a copy of the
 * value. NULL unless it is a struct. */
HgTable *hg_table_new(GBytes *owner, HgValue value);

HgTable *hg_table_from_bytes(GBytes *bytes, HgProtocol protocol);

HgTable *hg_table_ref(const HgTable *table);
void hg_table_unref(HgTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgTable, hg_table_unref)

/* The value of a parameter, or an absent slice. */
HgSlice hg_table_parameter(const HgTable *table, const char *key);

/* The name that the table gives itself; NULL if it has none. If it names no catalog, it is in that of
 * `context`, or without one in the usual catalog. */
HgName *hg_table_name(const HgTable *table, const HgName *context);
