/* A table as hashes. Its identity leaves out the name, the access time and the parameters that the server
 * keeps. Of the table's text it holds only the pointer and the parameters' names. */
#pragma once

#include "rules/pointer.h"
#include "thrift/hive/table.h"

typedef enum {
    HG_PART_OWNER,
    HG_PART_OWNER_TYPE,
    HG_PART_RETENTION,
    HG_PART_COLUMNS,
    HG_PART_LOCATION,
    HG_PART_INPUT_FORMAT,
    HG_PART_OUTPUT_FORMAT,
    HG_PART_SERDE_CLASS,
    HG_PART_SERDE,
    HG_PART_STORAGE,
    HG_PART_PARTITION_KEYS,
    HG_PART_VIEW_ORIGINAL_TEXT,
    HG_PART_VIEW_EXPANDED_TEXT,
    HG_PART_TYPE,
    HG_PART_REWRITE_ENABLED,
    HG_PART_COUNT,
} HgShapePart;

/* The fields that an alter replaces, other than the name, the parameters and the access time. A server does
 * not return them as they were sent: it lower-cases columns and fills in defaults, and an older client drops
 * those that it does not know. None of that changes a shape. */
typedef struct {
    uint64_t parts[HG_PART_COUNT]; /* 0 for what is absent, empty or the default */
    uint64_t schema;               /* the columns without their comments */
} HgShape;

/* The field that holds the owner's type, whose id differs between distributions. Its value may be absent. */
HgField hg_shape_owner_type(const HgTable *table);

/* Folds `value` into `hash`, so that the order counts. */
uint64_t hg_hash_fold(uint64_t hash, uint64_t value);

typedef struct {
    HgSlice name;
    uint64_t value;
} HgStateParameter;

/* Immutable and reference-counted. */
typedef struct {
    uint64_t digest; /* of the shape and the parameters: states are equal if their digests are */
    uint64_t names;  /* of the parameters' names alone */
    HgPointer pointer;
    HgPointer previous;
    uint64_t table_type; /* the parameter's hash, or 0 if it is absent or empty */
    HgSlice location;    /* the pointer as it was written */
    HgShape shape;
    uint64_t statistics; /* of the server's statistics parameters; no part of the digest */
    int32_t access_time; /* nor is this */
    size_t size;         /* in memory */
    size_t count;
    HgStateParameter parameters[]; /* sorted by name */
} HgState;

HgState *hg_state_new(const HgTable *table);

/* What `state` becomes when `parameters` replace its own. */
HgState *hg_state_with(const HgState *state, const HgParameters *parameters);

/* A state with the members of `fields` and these parameters, with a copy of their text. The members that
 * follow from the others, from `digest` to `table_type`, must be 0. */
HgState *hg_state_assemble(const HgState *fields, const HgStateParameter *parameters);

HgState *hg_state_ref(const HgState *state);
void hg_state_unref(HgState *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HgState, hg_state_unref)

bool hg_state_is_view(const HgState *state);

/* Whether the table has this parameter with this value. True for any parameter that a state leaves out. */
bool hg_state_may_have(const HgState *state, HgSlice key, HgSlice value);

/* A parameter or a field in which two states differ. A hash is 0 where the state lacks it. */
typedef struct {
    HgSlice name;
    HgShapePart part; /* HG_PART_COUNT for a parameter */
    uint64_t before;
    uint64_t after;
} HgDifference;

typedef struct {
    const HgState *before;
    const HgState *after;
    size_t next_before;
    size_t next_after;
    HgShapePart next_part;
} HgDifferences;

/* Visits the parameters by name, and then the fields. The names are borrowed from the states. */
HgDifferences hg_state_differences(const HgState *before, const HgState *after);
bool hg_differences_next(HgDifferences *differences, HgDifference *difference);

/* Whether `copy` is what a client gets when it reads `original`, the pointer aside. `additions` lists what a
 * client's own code may add, each as NAME or NAME=VALUE. */
bool hg_state_is_copy(const HgState *copy, const HgState *original, char *const *additions);
