/* Where things are in a method's arguments. Only this folder looks inside. */
#pragma once

#include "thrift/types.h"

/* In a path, stands for every element of a list of structs. */
#define HG_EACH (-1)
#define HG_PATH_MAX 4
#define HG_PLACES_MAX 3

/* A struct that holds a name. A part that it does not have is 0. */
typedef struct {
    int16_t path[HG_PATH_MAX + 1]; /* field ids from the arguments to the struct, ended by 0 */
    int16_t catalog;               /* if 0, the database may be written as @catalog#database */
    int16_t database;
    int16_t table;
} HgNamePlace;

/* The containers that the server's generated code expects. It reads their elements as the types that it was
 * built for, whatever the container declares. So a false declaration would show the guard other fields, and
 * another end of the message, than the server. */
typedef struct HgFieldLayout HgFieldLayout;
struct HgFieldLayout {
    int16_t id;
    HgType type;
    /* A struct's fields that hold containers, up to one without a type, or NULL if none does. A map's key and
     * value. Twice the element of a list or set. */
    const HgFieldLayout *inner;
};

struct HgMethodLayout {
    HgNamePlace places[HG_PLACES_MAX]; /* those in use have a database */
    const HgFieldLayout *arguments;    /* for the calls that are buffered whole */
    bool request;                      /* its one argument is a request struct */
    int16_t table;                     /* the field with the Table, in the request if there is one */
    int16_t context;                   /* and with the EnvironmentContext of an alter */
    int16_t refusal;     /* the result's field for InvalidOperation, or else for MetaException */
    bool returns_struct; /* success is an empty struct rather than nothing */
};

/* A compare-and-set, as fields of alter_table_req and as keys of the context. */
#define HG_ALTER_EXPECTED_KEY 10
#define HG_ALTER_EXPECTED_VALUE 11
#define HG_CONTEXT_EXPECTED_KEY "expected_parameter_key"
#define HG_CONTEXT_EXPECTED_VALUE "expected_parameter_value"

/* As a key of the context, or as a parameter, it asks the server not to recompute statistics. */
#define HG_KEEP_STATISTICS "DO_NOT_UPDATE_STATS"
