/* Seeded schedules of clients, listeners and faults round two tables, with the invariants checked at each
 * step. A failure prints its seed. */
#include "tests/unit/rules/rig.h"

#define SEEDS 40
#define STEPS 500
#define TABLES 2

typedef enum {
    COMMITTER,
    LOCK_FREE_COMMITTER,
    LOCKING_COMMITTER, /* takes the Hive lock, and reads and writes on one connection */
    HOOK,              /* writes its copy back with the time */
    STATISTICS,        /* writes its copy back with a new parameter */
    BATCH,             /* replaces the parameters of both tables in one call */
    READER,
} Role;

/* A condition under which a read stands in for the check, that a run does without. */
typedef enum {
    DROP_NOTHING,
    DROP_LOCK,     /* the lock keeps nobody out */
    DROP_AGE,      /* the read seems new */
    DROP_NO_WRITE, /* it seems to have ended after every write */
} Dropped;

typedef struct {
    bool stale_writers;
    bool listeners;      /* in the server, fired by reads through the guard */
    bool late_listeners; /* fired by reads that go round it */
    bool faults;         /* broken connections, and clients that go away */
    bool forgetting;
    bool only_lock_free;
    bool hive_locks; /* and a committer that goes round the guard, but heeds them until they expire */
    Dropped dropped;
    bool shadow;
    bool unguarded;
} Scenario;

typedef struct {
    Role role;
    const char *table;
    Call *call;
    GBytes *write;       /* what it sends, and sends again if the reply is lost */
    const char *pointer; /* the new one in that */
    const HgTable *copy; /* what its read returned */
    bool listener_due;   /* the server has yet to write that copy back */
    bool orphan;         /* the connection broke, and the server still works on the call */
    HgCaller *connection;
    int64_t lock; /* the Hive lock that it has yet to release, or 0 */
} Actor;

typedef struct {
    Scenario scenario;
    guint32 seed;
    GRand *random;
    Actor actors[12];
    GPtrArray *acknowledged[TABLES];
    const HgTable *late_copy;
    size_t cast;     /* how many of the actors take part */
    Actor *last;     /* the one that acted last */
    Actor *holder;   /* of the Hive lock on the first table, as the server sees it */
    unsigned spared; /* writes that were sent with no check */
    int files;
    bool lost;
} World;

typedef struct {
    unsigned runs_with_loss;
    unsigned commits;
    unsigned rewrites;
    unsigned restores;
    unsigned unknown;
    unsigned findings;
    unsigned spared;
} Totals;

static const char *const names[TABLES] = {"t", "u"};

#define require(world, condition)                                                                            \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            fail_msg("seed %u: %s", (world)->seed, #condition);                                              \
    } while (0)

static bool chance(World *world, int percent)
{
    return g_rand_int_range(world->random, 0, 100) < percent;
}

static int32_t clock_time(void)
{
    return (int32_t)(rig.now.wall / SECOND);
}

static const HgTable *copy_of(const char *name)
{
    return touched(model_table(&rig.server, name), model_table(&rig.server, name)->access_time);
}

static bool descends(const char *pointer, const char *ancestor)
{
    while (pointer && strcmp(pointer, ancestor) != 0)
        pointer = g_hash_table_lookup(rig.server.ever_stored, pointer);
    return pointer;
}

/* Each acknowledged commit was checked against the one before, so the last speaks for all. */
static bool keeps_acknowledged(const World *world, size_t index, const char *pointer)
{
    const GPtrArray *acknowledged = world->acknowledged[index];
    return !acknowledged->len || descends(pointer, g_ptr_array_index(acknowledged, acknowledged->len - 1));
}

static void check_outcome(World *world, const Actor *actor)
{
    const Call *call = actor->call;
    if (!call || !actor->pointer)
        return;
    bool was_stored = g_hash_table_contains(rig.server.ever_stored, actor->pointer);
    require(world, was_stored || !call->success);
    require(world, !was_stored || !strstr(call->error, CONFLICT_TEXT));
    size_t index = actor->table == names[1];
    GPtrArray *acknowledged = world->acknowledged[index];
    if (!call->success)
        return;
    if (keeps_acknowledged(world, index, actor->pointer))
        g_ptr_array_add(acknowledged, (gpointer)actor->pointer);
    else if (!descends(g_ptr_array_index(acknowledged, acknowledged->len - 1), actor->pointer))
        world->lost = true;
}

static GBytes *make_write(World *world, Actor *actor)
{
    const HgTable *copy = actor->copy;
    const char *previous = text_of(hg_table_parameter(copy, HG_KEY_POINTER));
    const char *fresh = text("M%d", ++world->files);
    switch (actor->role) {
    case COMMITTER:
    case LOCK_FREE_COMMITTER:
    case LOCKING_COMMITTER:
        actor->pointer = fresh;
        copy = with(with(copy, HG_KEY_POINTER, fresh), HG_KEY_PREVIOUS, previous);
        return test_alter(&(TestAlter){.table = chance(world, 30) ? touched(copy, 0) : copy,
                                       .expected = actor->role == LOCK_FREE_COMMITTER ? previous : NULL});
    case HOOK:
        return alter_call(touched(copy, clock_time()));
    case STATISTICS:
        return alter_call(with(copy, "numRows", fresh));
    case BATCH:
        return update_call(chance(world, 50) ? TEST_STRINGS("t", "k", fresh, "u", "k", fresh)
                                             : TEST_STRINGS("u", "k", fresh, "t", "k", fresh));
    default:
        return NULL;
    }
}

/* Before each read it locks anew. It goes without now and then, and while another has the lock. */
static void relock(World *world, Actor *actor)
{
    rig.caller = connection_from((uint8_t)(10 + actor - world->actors));
    if (actor->lock)
        release_lock(actor->lock);
    actor->lock = 0;
    if (world->holder == actor)
        world->holder = NULL;
    if (!world->holder && chance(world, 80)) {
        actor->lock = take_lock(actor->table);
        world->holder = actor;
    }
    g_clear_pointer(&actor->connection, hg_caller_unref);
    actor->connection = g_steal_pointer(&rig.caller);
}

/* A write with no check must build on the stored pointer, whether or not that was acknowledged. */
static void start_on_connection(World *world, Actor *actor)
{
    if (!actor->write)
        relock(world, actor);
    if (world->scenario.dropped == DROP_AGE)
        actor->connection->copy.began = rig.now.steady;
    if (world->scenario.dropped == DROP_NO_WRITE)
        actor->connection->copy.ended = UINT64_MAX;
    rig.caller = actor->connection;
    actor->call = start("actor", actor->write ? g_bytes_ref(actor->write) : read_call(actor->table));
    rig.caller = NULL;
    if (actor->write && actor->call->step == HG_STEP_FORWARD) {
        world->spared++;
        world->lost |= !hg_slice_equal(hg_table_parameter(actor->copy, HG_KEY_POINTER),
                                       hg_slice_of(stored_parameter(HG_KEY_POINTER)));
    }
}

/* The last call is over, so the actor makes its next: a read, its write, or that write again. */
static void call_next(World *world, Actor *actor)
{
    const Call *last = actor->call;
    bool answered = last && (last->success || *last->error);
    if (actor->write) {
        check_outcome(world, actor);
        if (answered || chance(world, 30)) {
            g_clear_pointer(&actor->write, g_bytes_unref);
            actor->pointer = NULL;
        }
    } else if (answered) {
        actor->write = make_write(world, actor);
    }
    if (actor->role == LOCKING_COMMITTER)
        start_on_connection(world, actor);
    else
        actor->call = start("actor", actor->write ? g_bytes_ref(actor->write) : read_call(actor->table));
}

static void fire_listener(Actor *actor)
{
    model_store(&rig.server, touched(actor->copy, clock_time()));
    actor->listener_due = false;
}

static void finish_orphan(Actor *actor)
{
    g_bytes_unref(model_serve(&rig.server, &actor->call->sent));
    actor->orphan = false;
}

static void act(World *world, Actor *actor, bool winding_down)
{
    Call *call = actor->call;
    bool at_server = call && (call->state == CALL_SENT || call->state == CALL_SERVED);
    if (call && call->state != CALL_DONE && world->scenario.faults && !winding_down && chance(world, 2)) {
        actor->orphan = call->state == CALL_SENT && chance(world, 70);
        break_connection(call);
    } else if (actor->listener_due) {
        fire_listener(actor);
    } else if (actor->orphan) {
        finish_orphan(actor);
    } else if (at_server && call->state == CALL_SENT) {
        call->client_gone |= world->scenario.faults && chance(world, 3);
        serve(call);
        /* A server can fail after it has stored the table. */
        if (world->scenario.hive_locks && actor->write && call->step == HG_STEP_FORWARD &&
            chance(world, 25)) {
            hg_message_clear(&call->reply);
            call->reply = test_decode_reply(test_exception_reply(&call->sent.header, 2, "a listener failed"));
        }
        if (!actor->write && call->step == HG_STEP_FORWARD) {
            actor->copy = copy_of(actor->table);
            actor->listener_due = world->scenario.listeners && actor->role == READER;
        }
    } else if (at_server) {
        reply(call);
    } else if (!winding_down && (!call || call->state == CALL_DONE)) {
        call_next(world, actor);
    }
}

/* The server ends all that it has begun before the guard's timeouts and lingering are over. */
static void let_time_pass(World *world)
{
    for (size_t i = 0; i < G_N_ELEMENTS(world->actors); i++) {
        Actor *actor = &world->actors[i];
        if (actor->listener_due && actor->call->state == CALL_DONE)
            fire_listener(actor);
        if (actor->orphan)
            finish_orphan(actor);
    }
    pass_time(SECOND);
}

/* The guard cannot defend such a commit against a call that is under way. */
static void commit_round_the_guard(World *world)
{
    for (size_t i = 0; i < world->cast; i++) {
        const Actor *actor = &world->actors[i];
        if ((actor->call && actor->call->state != CALL_DONE) || actor->orphan || actor->listener_due)
            return;
    }
    if (world->holder && world->scenario.dropped != DROP_LOCK) {
        pass_time(100 * G_TIME_SPAN_MILLISECOND);
        world->holder = NULL;
    }
    const char *pointer = text("M%d", ++world->files);
    model_store(&rig.server, iceberg(pointer, stored_parameter(HG_KEY_POINTER)));
    g_ptr_array_add(world->acknowledged[0], (gpointer)pointer);
}

/* With Hive locks, an actor mostly ends its call before another acts, or every commit would have to wait. */
static Actor *choose_actor(World *world)
{
    const Call *call = world->last ? world->last->call : NULL;
    bool at_server = call && (call->state == CALL_SENT || call->state == CALL_SERVED);
    if (!world->scenario.hive_locks || !call || !chance(world, at_server ? 93 : 40))
        world->last = &world->actors[g_rand_int_range(world->random, 0, (gint32)world->cast)];
    return world->last;
}

static void take_step(World *world)
{
    const Scenario *scenario = &world->scenario;
    if (chance(world, 4))
        let_time_pass(world);
    if (scenario->forgetting && chance(world, 1))
        hg_engine_forget(rig.engine);
    if (scenario->late_listeners && chance(world, 5)) {
        if (world->late_copy)
            model_store(&rig.server, world->late_copy);
        world->late_copy = world->late_copy ? NULL : copy_of("t");
    }
    if (scenario->hive_locks && chance(world, 10))
        commit_round_the_guard(world);
    act(world, choose_actor(world), false);

    /* A late listener does undo a commit for a while; what counts is that no commit builds on that. */
    for (size_t i = 0; !scenario->late_listeners && i < TABLES; i++) {
        const char *pointer = text_of(hg_table_parameter(model_table(&rig.server, names[i]), HG_KEY_POINTER));
        world->lost |= !keeps_acknowledged(world, i, pointer);
    }
}

static void cast_actors(World *world)
{
    static const Role roles[] = {COMMITTER, LOCK_FREE_COMMITTER, COMMITTER, HOOK,  STATISTICS, READER,
                                 READER,    LOCK_FREE_COMMITTER, COMMITTER, BATCH, HOOK,       READER};
    G_STATIC_ASSERT(G_N_ELEMENTS(roles) == G_N_ELEMENTS(world->actors));
    const Scenario *scenario = &world->scenario;
    for (size_t i = 0; i < G_N_ELEMENTS(roles); i++) {
        Role role = roles[i];
        if ((role == HOOK || role == STATISTICS) && !scenario->stale_writers)
            role = READER;
        if (role == BATCH && !scenario->stale_writers)
            role = READER;
        if (role == COMMITTER && scenario->only_lock_free)
            role = LOCK_FREE_COMMITTER;
        world->actors[i] = (Actor){.role = role, .table = names[i >= 7]};
    }
    world->cast = scenario->hive_locks ? 4 : G_N_ELEMENTS(roles);
    if (scenario->hive_locks)
        world->actors[0].role = world->actors[2].role = LOCKING_COMMITTER;
}

/* With no new calls and no timeouts, every call must end: nothing deadlocks, and no wake-up is lost. */
static void wind_down(World *world)
{
    guint timeouts = count_records("block fence-timeout") + count_records("pass fence-timeout");
    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < G_N_ELEMENTS(world->actors); i++)
            act(world, &world->actors[i], true);
        if (world->scenario.faults)
            let_time_pass(world);
    }
    require(world, hg_engine_stats(rig.engine).calls == 0);
    if (!world->scenario.faults)
        require(world,
                count_records("block fence-timeout") + count_records("pass fence-timeout") == timeouts);
}

static void check_calls(const World *world)
{
    const Scenario *scenario = &world->scenario;
    for (guint i = 0; scenario->shadow && i < rig.calls->len; i++) {
        const Call *made = g_ptr_array_index(rig.calls, i);
        require(world, made->step == HG_STEP_FORWARD && made->messages == 1);
    }
    if (!scenario->shadow && !scenario->late_listeners && !scenario->dropped)
        require(world, count_records("alert") == 0);
}

static void simulate(const Scenario *scenario, guint32 seed, Totals *totals)
{
    rig_set_up(NULL);
    rig.unguarded = scenario->unguarded;
    rig.policy->fence_linger = SECOND;
    rig.policy->fence_wait = rig.policy->fence_timeout;
    rig.policy->mode = scenario->shadow ? HG_MODE_SHADOW : HG_MODE_ENFORCE;
    if (scenario->forgetting) {
        static const unsigned states[] = {32, 0, 1, 3};
        rig.policy->ledger_states = states[seed % G_N_ELEMENTS(states)];
        hg_engine_set_policy(rig.engine, rig.policy);
    }
    World world = {.scenario = *scenario, .seed = seed, .random = g_rand_new_with_seed(seed)};
    cast_actors(&world);
    for (size_t i = 0; i < TABLES; i++) {
        world.acknowledged[i] = g_ptr_array_new();
        create(named(iceberg(names[i], NULL), names[i]));
    }

    for (int step = 0; step < STEPS; step++)
        take_step(&world);
    wind_down(&world);
    check_calls(&world);
    require(&world, !world.lost || scenario->unguarded || scenario->shadow || scenario->dropped);

    totals->runs_with_loss += world.lost;
    totals->rewrites += count_records("rewrite");
    totals->restores += count_records("alert restored");
    totals->unknown += count_records("pass commit unknown");
    totals->findings += count_findings();
    totals->spared += world.spared;
    for (size_t i = 0; i < TABLES; i++) {
        totals->commits += world.acknowledged[i]->len;
        g_ptr_array_unref(world.acknowledged[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(world.actors); i++) {
        g_clear_pointer(&world.actors[i].write, g_bytes_unref);
        g_clear_pointer(&world.actors[i].connection, hg_caller_unref);
    }
    g_rand_free(world.random);
    require(&world, rig_tear_down(NULL) == 0);
}

static Totals simulate_all(Scenario scenario)
{
    Totals totals = {0};
    for (guint32 seed = 1; seed <= SEEDS; seed++)
        simulate(&scenario, seed, &totals);
    return totals;
}

/* The guard loses nothing and lets commits through, where the same seeds mostly lose some without it. */
static Totals compare_with_no_guard(Scenario scenario)
{
    Totals guarded = simulate_all(scenario);
    assert_true(guarded.commits > 3 * SEEDS);
    scenario.unguarded = true;
    assert_true(simulate_all(scenario).runs_with_loss > SEEDS / 2);
    return guarded;
}

TEST(stale_writers_and_listeners_lose_no_commit_whatever_breaks_or_is_forgotten)
{
    Totals totals = compare_with_no_guard(
        (Scenario){.stale_writers = true, .listeners = true, .faults = true, .forgetting = true});
    assert_true(totals.rewrites > 0 && totals.unknown > 0);
}

TEST(listeners_alone_lose_no_commit)
{
    compare_with_no_guard((Scenario){.listeners = true, .only_lock_free = true});
}

TEST(listeners_that_the_fence_cannot_see_cause_no_fork)
{
    assert_true(compare_with_no_guard((Scenario){.late_listeners = true, .only_lock_free = true}).restores >
                0);
}

TEST(a_read_under_a_hive_lock_stands_in_for_the_check_only_where_that_loses_no_commit)
{
    Scenario scenario = {.hive_locks = true, .listeners = true, .faults = true};
    assert_true(simulate_all(scenario).spared > SEEDS);
    simulate_all((Scenario){.hive_locks = true, .stale_writers = true, .forgetting = true});
    for (scenario.dropped = DROP_LOCK; scenario.dropped <= DROP_NO_WRITE; scenario.dropped++)
        assert_true(simulate_all(scenario).runs_with_loss > 0);
}

TEST(shadow_mode_changes_nothing_and_finds_only_real_trouble)
{
    Totals sick =
        simulate_all((Scenario){.shadow = true, .stale_writers = true, .listeners = true, .faults = true});
    assert_true(sick.runs_with_loss > 0 && sick.findings >= sick.runs_with_loss);
    Totals healthy = simulate_all((Scenario){.shadow = true, .only_lock_free = true});
    assert_int_equal(healthy.runs_with_loss, 0);
    assert_int_equal(healthy.findings, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stale_writers_and_listeners_lose_no_commit_whatever_breaks_or_is_forgotten),
        cmocka_unit_test(listeners_alone_lose_no_commit),
        cmocka_unit_test(listeners_that_the_fence_cannot_see_cause_no_fork),
        cmocka_unit_test(a_read_under_a_hive_lock_stands_in_for_the_check_only_where_that_loses_no_commit),
        cmocka_unit_test(shadow_mode_changes_nothing_and_finds_only_real_trouble),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
