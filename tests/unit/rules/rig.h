/* An engine in front of a model metastore, with the test as its driver. All that these functions return
 * lasts until the test ends. */
#pragma once

#include "rules/exchange.h"
#include "rules/pointer.h"
#include "tests/unit/rules/model.h"

#define SECOND G_TIME_SPAN_SECOND
#define MINUTE G_TIME_SPAN_MINUTE
#define HOUR G_TIME_SPAN_HOUR
#define CONFLICT_TEXT "The table has been modified. The parameter value for key 'metadata_location' is '"

/* A record as text. Lists are joined by commas. */
typedef struct {
    const char *summary; /* verdict, rule and outcome */
    const char *mode;
    const char *user;
    const char *table;
    const char *renamed;
    const char *reason;
    const char *stored;
    const char *sent;
    const char *changes;
    const char *lost;
    const char *suspects; /* each as user:method */
    bool delivered;
    bool finding;
} Entry;

typedef enum {
    CALL_WAITING,
    CALL_SENT,   /* the server has a message, and has not acted on it */
    CALL_SERVED, /* its reply is on the way */
    CALL_DONE,
} CallState;

typedef struct {
    CallState state;
    HgExchange *exchange;
    HgStepKind step; /* the last one */
    HgMessage call;
    HgMessage sent;  /* the last message to the server */
    HgMessage reply; /* the last one from it, or the guard's answer */
    HgMessage kept;  /* the client's reply, while the exchange goes on */
    unsigned messages;
    bool client_gone;
    bool success;
    const char *error; /* what the client was told, or "" */
} Call;

typedef struct {
    HgPolicy *policy; /* a test may change it before its first call */
    HgEngine *engine;
    Model server;
    HgTime now;
    bool unguarded; /* calls go straight to the server */
    bool leaderless;
    unsigned widenings;
    HgCaller *caller; /* if set, calls come on this one connection */
    GPtrArray *records;
    GPtrArray *calls;
    GPtrArray *tables;
    GStringChunk *texts;
} Rig;

extern Rig rig;

/* For cmocka. Tearing down fails if a finished call has left a lock behind. */
int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
#define TEST(name) static void name(void **state G_GNUC_UNUSED)

const char *text(const char *format, ...) G_GNUC_PRINTF(1, 2);
const char *text_of(HgSlice slice);

/* Tables. All are db.t until they are renamed. */
const HgTable *table(const TestTable *spec);
const HgTable *hive_table(void);
const HgTable *iceberg(const char *pointer, const char *previous);
const HgTable *with(const HgTable *base, const char *key, const char *value); /* NULL removes it */
const HgTable *touched(const HgTable *base, int32_t time);
const HgTable *named(const HgTable *base, const char *name);
const HgTable *with_field(const HgTable *base, int16_t id, const TestTable *from);

/* What the server has now. */
const HgTable *stored(void);
const char *stored_parameter(const char *key);

/* Calls. `sets` holds a table's name, a key and a value for each table, whose other parameters are those
 * stored now. A new pointer builds on the stored one. */
GBytes *alter_call(const HgTable *sent);
GBytes *commit_call(const char *pointer, const char *previous, bool compare_and_set);
GBytes *rename_call(const char *from, const HgTable *sent);
GBytes *read_call(const char *name);
GBytes *drop_call(void);
GBytes *update_call(const char *const *sets);

/* A call by `user` arrives, on a new connection, and goes as far as it can without the server. */
Call *start(const char *user, GBytes *bytes);

/* The server acts on what it was sent; its reply arrives; both, until the call waits or is done. */
void serve(Call *call);
void reply(Call *call);
Call *run(Call *call);

void break_connection(Call *call);
void pass_time(int64_t duration);

/* Every connection breaks, and an engine that knows nothing takes over. */
void rig_restart(void);

/* Steps the calls that the engine has woken. All of the above do so. */
void step_woken(void);

/* Whole calls, which must not have to wait. */
Call *call(const char *user, GBytes *bytes);
Call *alter(const HgTable *sent);
void create(const HgTable *sent);
void commit(const char *pointer, const char *previous);
const HgTable *read_table(void);

/* A connection from 10.0.0.`host`. */
HgCaller *connection_from(uint8_t host);

/* An exclusive Hive lock on a table of db, which the client waits for until it has it. */
int64_t take_lock(const char *name);
void release_lock(int64_t id);

/* The pointer in the reply that a read's client got. */
const char *pointer_shown(const Call *read);

/* Counted from the last, which is 0. */
const Entry *record(guint back);
guint count_records(const char *summary_prefix);
guint count_findings(void);

#define assert_record(expected) assert_string_equal(record(0)->summary, expected)
#define assert_pointer(expected) assert_string_equal(stored_parameter(HG_KEY_POINTER), expected)
#define assert_contains(haystack, needle)                                                                    \
    assert_string_equal(strstr(haystack, needle) ? needle : haystack, needle)
#define assert_lacks(haystack, needle) assert_string_equal(strstr(haystack, needle) ? haystack : "", "")

/* The opening of many stories: M1 is created and read, and then M2 is committed. Gives the copy of M1. */
const HgTable *copy_overtaken_by_a_commit(void);
