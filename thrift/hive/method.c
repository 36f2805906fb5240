#include "thrift/hive/method.h"

#include "thrift/hive/layout.h"

#include <xxhash.h>

/* Each macro gives a layout's type and inner layouts. Fields whose ids differ among distributions are left
 * out. */
#define PAIR(...) ((const HgFieldLayout[]){__VA_ARGS__})
#define STRING HG_TYPE_STRING, NULL
#define PLAIN_STRUCT HG_TYPE_STRUCT, NULL
#define STRUCT(fields) HG_TYPE_STRUCT, (fields)
#define LIST(element) HG_TYPE_LIST, PAIR({0, element}, {0, element})
#define MAP(key, value) HG_TYPE_MAP, PAIR({0, key}, {0, value})
#define STRINGS LIST(STRING)
#define STRUCTS LIST(PLAIN_STRUCT)
#define PARAMETERS MAP(STRING, STRING)
#define FIELDS(...) ((const HgFieldLayout[]){__VA_ARGS__, {0}})
#define IN_REQUEST(...) FIELDS({1, STRUCT(FIELDS(__VA_ARGS__))})

static const HgFieldLayout serde[] = {{3, PARAMETERS}, {0}};
static const HgFieldLayout skew[] = {{1, STRINGS}, {2, LIST(STRINGS)}, {3, MAP(STRINGS, STRING)}, {0}};
static const HgFieldLayout storage[] = {
    {1, STRUCTS}, {7, STRUCT(serde)}, {8, STRINGS}, {9, STRUCTS}, {10, PARAMETERS}, {11, STRUCT(skew)}, {0},
};
static const HgFieldLayout privileges[] = {
    {1, MAP(STRING, STRUCTS)},
    {2, MAP(STRING, STRUCTS)},
    {3, MAP(STRING, STRUCTS)},
    {0},
};
static const HgFieldLayout creation[] = {{4, HG_TYPE_SET, PAIR({0, STRING}, {0, STRING})}, {0}};
static const HgFieldLayout table[] = {
    {7, STRUCT(storage)},   {8, STRUCTS},  {9, PARAMETERS}, {13, STRUCT(privileges)},
    {16, STRUCT(creation)}, {23, STRINGS}, {24, STRINGS},   {0},
};
static const HgFieldLayout context[] = {{1, PARAMETERS}, {0}};
static const HgFieldLayout capabilities[] = {
    {1, HG_TYPE_LIST, PAIR({0, HG_TYPE_I32, NULL}, {0, HG_TYPE_I32, NULL})}, {0}};
static const HgFieldLayout projection[] = {{1, STRINGS}, {0}};
static const HgFieldLayout update[] = {{4, PARAMETERS}, {0}};
static const HgFieldLayout alter_arguments[] = {{3, STRUCT(table)}, {4, STRUCT(context)}, {0}};

/* A place is {path, catalog, database, table}. */
// clang-format off
#define FLAT {{0}, 0, 1, 2}
#define REQUEST(catalog, database, table) {{1}, catalog, database, table}
// clang-format on
#define NAMES(...) (&(const HgMethodLayout){.places = {__VA_ARGS__}})

static const HgMethodLayout nameless = {0};
static const HgMethodLayout flat = {.places = {FLAT}};
static const HgMethodLayout request = {.places = {REQUEST(1, 2, 3)}};
static const HgMethodLayout flat_request = {.places = {REQUEST(0, 1, 2)}};
static const HgMethodLayout by_expression = {.places = {REQUEST(6, 1, 2)}};
static const HgMethodLayout partition = {.places = {REQUEST(9, 2, 3)}};
static const HgMethodLayout exchange = {.places = {{{0}, 0, 2, 3}, {{0}, 0, 4, 5}}};
static const HgMethodLayout constraints = {.places = {{{1, 1, HG_EACH}, 1, 2, 3}}};
static const HgMethodLayout statistics = {.places = {{{1, 1}, 6, 2, 3}}};
static const HgMethodLayout statistics_list = {.places = {{{1, 1, HG_EACH, 1}, 6, 2, 3}}};
static const HgMethodLayout database = {.places = {REQUEST(8, 1, 0)}};
static const HgMethodLayout any_known_place = {.places = {FLAT, REQUEST(1, 2, 3), REQUEST(0, 1, 2)}};
static const HgMethodLayout plain_request = {.request = true};

static const HgMethodLayout alter = {
    .places = {FLAT}, .arguments = alter_arguments, .table = 3, .refusal = 1};
static const HgMethodLayout alter_in_context = {
    .places = {FLAT}, .arguments = alter_arguments, .table = 3, .context = 4, .refusal = 1};
static const HgMethodLayout alter_request = {
    .places = {REQUEST(1, 2, 3)},
    .arguments = IN_REQUEST({4, STRUCT(table)}, {5, STRUCT(context)}, {8, STRINGS}),
    .request = true,
    .table = 4,
    .context = 5,
    .refusal = 1,
    .returns_struct = true,
};
static const HgMethodLayout update_params = {
    .places = {{{1, HG_EACH}, 1, 2, 3}, {{1, HG_EACH, 1}, 1, 2, 3}},
    .arguments = FIELDS({1, LIST(STRUCT(update))}),
    .refusal = 1,
};
static const HgMethodLayout create = {
    .places = {{{1}, 17, 2, 1}},
    .arguments = FIELDS({1, STRUCT(table)}, {2, STRUCT(context)}, {2, STRUCTS}, {3, STRUCTS}, {4, STRUCTS},
                        {5, STRUCTS}, {6, STRUCTS}, {7, STRUCTS}),
    .table = 1,
    .refusal = 3,
};
static const HgMethodLayout create_request = {
    .places = {{{1, 1}, 17, 2, 1}},
    .arguments = IN_REQUEST({1, STRUCT(table)}, {2, STRUCT(context)}, {3, STRUCTS}, {4, STRUCTS},
                            {5, STRUCTS}, {6, STRUCTS}, {7, STRUCTS}, {8, STRUCTS}, {9, STRINGS}),
    .request = true,
    .table = 1,
    .refusal = 3,
};
static const HgMethodLayout drop = {
    .places = {FLAT}, .arguments = FIELDS({4, STRUCT(context)}), .refusal = 2};
static const HgMethodLayout drop_request = {.places = {REQUEST(1, 2, 3)},
                                            .arguments = IN_REQUEST({5, STRUCT(context)}),
                                            .request = true,
                                            .refusal = 2};
static const HgMethodLayout drop_database = {.places = {{{0}, 0, 1, 0}}, .refusal = 2};
static const HgMethodLayout drop_database_request = {
    .places = {REQUEST(2, 1, 0)}, .request = true, .refusal = 2};
static const HgMethodLayout get_table = {.places = {FLAT}, .refusal = 1};
static const HgMethodLayout get_table_request = {
    .places = {REQUEST(4, 1, 2)},
    .arguments = IN_REQUEST({3, STRUCT(capabilities)}, {8, STRINGS}),
    .request = true,
    .refusal = 1,
};
static const HgMethodLayout get_tables = {.places = {{{0}, 0, 1, 0}}, .arguments = FIELDS({2, STRINGS})};
static const HgMethodLayout get_tables_request = {
    .places = {REQUEST(4, 1, 0)},
    .arguments = IN_REQUEST({2, STRINGS}, {3, STRUCT(capabilities)}, {5, STRINGS}, {7, STRUCT(projection)}),
    .request = true,
    .refusal = 2};
static const HgMethodLayout set_ugi = {.arguments = FIELDS({2, STRINGS}), .refusal = 1};
static const HgMethodLayout lock = {.places = {{{1, 1, HG_EACH}, 0, 3, 4}}, .request = true};
/* A replicated transaction lists the tables that it wrote, and the server reads each. */
static const HgMethodLayout commit = {.places = {{{1, 3, HG_EACH}, 0, 2, 3}}, .request = true};

#define WRITES (HG_METHOD_AUDITED | HG_METHOD_WHOLE)
#define READS HG_METHOD_OTHER, HG_METHOD_FENCED
#define CHANGES HG_METHOD_OTHER, HG_METHOD_AUDITED
#define REWRITES HG_METHOD_OTHER, HG_METHOD_AUDITED | HG_METHOD_FENCED
#define SECRET HG_METHOD_OTHER, HG_METHOD_SECRET, &nameless
#define PLAIN HG_METHOD_OTHER, 0, &nameless

enum {
    ROW_OTHER,
    ROW_OTHER_PARTITION_READ,
    SHARED_ROWS
};

static const HgMethod methods[] = {
    [ROW_OTHER] = {"other", PLAIN},
    [ROW_OTHER_PARTITION_READ] = {"other_partition_read", READS, &any_known_place},

    /* Writes of whole tables */
    {"alter_table", HG_METHOD_ALTER, WRITES, &alter},
    {"alter_table_with_cascade", HG_METHOD_ALTER, WRITES, &alter},
    {"alter_table_with_environment_context", HG_METHOD_ALTER, WRITES, &alter_in_context},
    {"alter_table_req", HG_METHOD_ALTER, WRITES, &alter_request},
    {"update_table_params", HG_METHOD_UPDATE_PARAMS, WRITES, &update_params},
    {"create_table", HG_METHOD_CREATE, WRITES, &create},
    {"create_table_with_environment_context", HG_METHOD_CREATE, WRITES, &create},
    {"create_table_with_constraints", HG_METHOD_CREATE, WRITES, &create},
    {"create_table_req", HG_METHOD_CREATE, WRITES, &create_request},
    {"drop_table", HG_METHOD_DROP, WRITES, &drop},
    {"drop_table_with_environment_context", HG_METHOD_DROP, WRITES, &drop},
    {"drop_table_req", HG_METHOD_DROP, WRITES, &drop_request},

    /* Databases and catalogs */
    {"drop_database", HG_METHOD_DROP_DATABASE, WRITES, &drop_database},
    {"drop_database_req", HG_METHOD_DROP_DATABASE, WRITES, &drop_database_request},
    {"create_database", CHANGES, &database},
    {"create_database_req", CHANGES, &database},
    {"alter_database", CHANGES, NAMES({{0}, 0, 1, 0})},
    {"alter_database_req", CHANGES, NAMES(REQUEST(0, 1, 0))},
    {"create_catalog", CHANGES, &nameless},
    {"alter_catalog", CHANGES, &nameless},
    {"drop_catalog", CHANGES, &nameless},

    /* Reads of whole tables. Those of several tables are named by their database */
    {"get_table", HG_METHOD_GET_TABLE, HG_METHOD_FENCED | HG_METHOD_WHOLE, &get_table},
    {"get_table_req", HG_METHOD_GET_TABLE, HG_METHOD_FENCED | HG_METHOD_WHOLE, &get_table_request},
    {"get_table_objects_by_name", HG_METHOD_GET_TABLES, HG_METHOD_WHOLE, &get_tables},
    {"get_table_objects_by_name_req", HG_METHOD_GET_TABLES, HG_METHOD_WHOLE, &get_tables_request},

    /* Reads of partitions, which fire the table's read listeners */
    {"get_partition", READS, &flat},
    {"get_partition_with_auth", READS, &flat},
    {"get_partition_by_name", READS, &flat},
    {"get_partitions", READS, &flat},
    {"get_partitions_with_auth", READS, &flat},
    {"get_partitions_pspec", READS, &flat},
    {"get_partition_names", READS, &flat},
    {"get_partitions_ps", READS, &flat},
    {"get_partitions_ps_with_auth", READS, &flat},
    {"get_partition_names_ps", READS, &flat},
    {"get_partitions_by_filter", READS, &flat},
    {"get_part_specs_by_filter", READS, &flat},
    {"get_num_partitions_by_filter", READS, &flat},
    {"get_partitions_by_names", READS, &flat},
    {"get_partition_column_statistics", READS, &flat},
    {"get_partition_req", READS, &request},
    {"get_partitions_req", READS, &request},
    {"fetch_partition_names_req", READS, &request},
    {"get_partitions_ps_with_auth_req", READS, &request},
    {"get_partition_names_ps_req", READS, &request},
    {"get_partitions_by_filter_req", READS, &request},
    {"get_partitions_with_specs", READS, &request},
    {"get_partition_names_req", READS, &by_expression},
    {"get_partitions_by_expr", READS, &by_expression},
    {"get_partitions_spec_by_expr", READS, &by_expression},
    {"get_partitions_by_names_req", READS, &flat_request},
    {"get_partition_values", READS, NAMES(REQUEST(9, 1, 2))},
    {"get_partitions_statistics_req", READS, NAMES(REQUEST(5, 1, 2))},

    /* Other calls that fire them, most from Hive 4 on */
    {"fire_listener_event", READS, NAMES(REQUEST(6, 3, 4))},
    {"get_fields", READS, &flat},
    {"get_fields_with_environment_context", READS, &flat},
    {"get_schema", READS, &flat},
    {"get_schema_with_environment_context", READS, &flat},
    {"get_fields_req", READS, &request},
    {"get_schema_req", READS, &request},
    {"add_write_notification_log", READS, NAMES(REQUEST(0, 3, 4))},
    {"add_write_notification_log_in_batch", READS, &request},

    /* Changes in which the server rewrites the table's parameters, or fires its read listeners */
    {"truncate_table", REWRITES, &flat},
    {"delete_table_column_statistics", REWRITES, &flat},
    {"delete_partition_column_statistics", REWRITES, &flat},
    {"truncate_table_req", REWRITES, &flat_request},
    {"update_table_column_statistics", REWRITES, &statistics},
    {"update_table_column_statistics_req", REWRITES, &statistics_list},
    {"set_aggr_stats_for", REWRITES, &statistics_list},
    {"delete_column_statistics_req", REWRITES, &request},
    {"exchange_partition", REWRITES, &exchange},
    {"exchange_partitions", REWRITES, &exchange},

    /* Changes of partitions */
    {"add_partition", CHANGES, &partition},
    {"add_partition_with_environment_context", CHANGES, &partition},
    {"add_partitions", CHANGES, NAMES({{1, HG_EACH}, 9, 2, 3})},
    {"add_partitions_pspec", CHANGES, NAMES({{1, HG_EACH}, 6, 1, 2})},
    {"add_partitions_req", CHANGES, NAMES(REQUEST(6, 1, 2))},
    {"append_partition", CHANGES, &flat},
    {"append_partition_with_environment_context", CHANGES, &flat},
    {"append_partition_by_name", CHANGES, &flat},
    {"append_partition_by_name_with_environment_context", CHANGES, &flat},
    {"drop_partition", CHANGES, &flat},
    {"drop_partition_with_environment_context", CHANGES, &flat},
    {"drop_partition_by_name", CHANGES, &flat},
    {"drop_partition_by_name_with_environment_context", CHANGES, &flat},
    {"alter_partition", CHANGES, &flat},
    {"alter_partition_with_environment_context", CHANGES, &flat},
    {"alter_partitions", CHANGES, &flat},
    {"alter_partitions_with_environment_context", CHANGES, &flat},
    {"rename_partition", CHANGES, &flat},
    {"markPartitionForEvent", CHANGES, &flat},
    {"append_partition_req", CHANGES, &request},
    {"drop_partition_req", CHANGES, &request},
    {"alter_partitions_req", CHANGES, &request},
    {"rename_partition_req", CHANGES, &request},
    {"drop_partitions_req", CHANGES, NAMES(REQUEST(9, 1, 2))},
    {"update_partition_column_statistics", CHANGES, &statistics},
    {"update_partition_column_statistics_req", CHANGES, &statistics_list},

    /* Other changes of tables */
    {"add_primary_key", CHANGES, NAMES({{1, 1, HG_EACH}, 9, 1, 2})},
    {"add_foreign_key", CHANGES, NAMES({{1, 1, HG_EACH}, 15, 4, 5})},
    {"add_unique_constraint", CHANGES, &constraints},
    {"add_not_null_constraint", CHANGES, &constraints},
    {"add_default_constraint", CHANGES, &constraints},
    {"add_check_constraint", CHANGES, &constraints},
    {"drop_constraint", CHANGES, NAMES(REQUEST(4, 1, 2))},
    {"update_creation_metadata", CHANGES, NAMES({{0}, 1, 2, 3})},
    {"update_transaction_statistics", CHANGES, &nameless},
    {"add_index", CHANGES, NAMES(REQUEST(0, 3, 4))},
    {"alter_index", CHANGES, &flat},
    {"drop_index_by_name", CHANGES, &flat},

    /* Identity and locks */
    {"set_ugi", HG_METHOD_SET_UGI, HG_METHOD_WHOLE, &set_ugi},
    {"lock", HG_METHOD_LOCK, HG_METHOD_WHOLE, &lock},
    {"check_lock", HG_METHOD_CHECK_LOCK, HG_METHOD_WHOLE, &plain_request},
    {"heartbeat", HG_METHOD_HEARTBEAT, HG_METHOD_WHOLE, &plain_request},
    {"unlock", HG_METHOD_UNLOCK, HG_METHOD_WHOLE, &plain_request},
    {"commit_txn", HG_METHOD_END_TRANSACTION, HG_METHOD_FENCED | HG_METHOD_WHOLE, &commit},
    {"abort_txn", HG_METHOD_END_TRANSACTION, HG_METHOD_WHOLE, &plain_request},

    /* Tokens and keys, the server's settings, and the credentials of data connectors */
    {"get_delegation_token", SECRET},
    {"renew_delegation_token", SECRET},
    {"cancel_delegation_token", SECRET},
    {"add_token", SECRET},
    {"remove_token", SECRET},
    {"get_token", SECRET},
    {"get_all_token_identifiers", SECRET},
    {"add_master_key", SECRET},
    {"update_master_key", SECRET},
    {"get_master_keys", SECRET},
    {"get_config_value", HG_METHOD_OTHER, HG_METHOD_SECRET, NAMES({{0}, 3, 4, 5})},
    {"setMetaConf", SECRET},
    {"setOption", SECRET},
    {"getOption", SECRET},
    {"getOptions", SECRET},
    {"create_dataconnector", SECRET},
    {"create_dataconnector_req", SECRET},
    {"alter_dataconnector", SECRET},
    {"alter_dataconnector_req", SECRET},
    {"get_dataconnector_req", SECRET},

    /* One-way calls */
    {"shutdown", HG_METHOD_OTHER, HG_METHOD_NO_REPLY, &nameless},
    {"reinitialize", HG_METHOD_OTHER, HG_METHOD_NO_REPLY, &nameless},

    /* Common calls that are listed only to be counted by name */
    {"abort_txns", PLAIN},
    {"add_dynamic_partitions", PLAIN},
    {"allocate_table_write_ids", PLAIN},
    {"alter_function", PLAIN},
    {"compact", PLAIN},
    {"compact2", PLAIN},
    {"create_function", PLAIN},
    {"drop_function", PLAIN},
    {"flushCache", PLAIN},
    {"getMetaConf", PLAIN},
    {"getStatus", PLAIN},
    {"getVersion", PLAIN},
    {"get_aggr_stats_for", PLAIN},
    {"get_all_databases", PLAIN},
    {"get_all_functions", PLAIN},
    {"get_all_table_constraints", PLAIN},
    {"get_all_tables", PLAIN},
    {"get_catalog", PLAIN},
    {"get_catalogs", PLAIN},
    {"get_check_constraints", PLAIN},
    {"get_current_notificationEventId", PLAIN},
    {"get_database", PLAIN},
    {"get_database_req", PLAIN},
    {"get_databases", PLAIN},
    {"get_databases_req", PLAIN},
    {"get_default_constraints", PLAIN},
    {"get_foreign_keys", PLAIN},
    {"get_function", PLAIN},
    {"get_functions", PLAIN},
    {"get_indexes", PLAIN},
    {"get_materialized_views_for_rewriting", PLAIN},
    {"get_metastore_db_uuid", PLAIN},
    {"get_next_notification", PLAIN},
    {"get_not_null_constraints", PLAIN},
    {"get_open_txns", PLAIN},
    {"get_open_txns_req", PLAIN},
    {"get_primary_keys", PLAIN},
    {"get_privilege_set", PLAIN},
    {"get_role_grants_for_principal", PLAIN},
    {"get_role_names", PLAIN},
    {"get_table_column_statistics", PLAIN},
    {"get_table_meta", PLAIN},
    {"get_table_names_by_filter", PLAIN},
    {"get_table_statistics_req", PLAIN},
    {"get_tables", PLAIN},
    {"get_tables_by_type", PLAIN},
    {"get_tables_ext", PLAIN},
    {"get_unique_constraints", PLAIN},
    {"get_valid_write_ids", PLAIN},
    {"grant_revoke_privileges", PLAIN},
    {"grant_revoke_role", PLAIN},
    {"heartbeat_txn_range", PLAIN},
    {"list_privileges", PLAIN},
    {"list_roles", PLAIN},
    {"open_txns", PLAIN},
    {"partition_name_has_valid_characters", PLAIN},
    {"partition_name_to_spec", PLAIN},
    {"partition_name_to_vals", PLAIN},
    {"show_compact", PLAIN},
    {"show_locks", PLAIN},
};

static guint hash_slice(gconstpointer key)
{
    const HgSlice *name = key;
    return (guint)XXH3_64bits(name->data, name->len);
}

static gboolean equal_slices(gconstpointer a, gconstpointer b)
{
    return hg_slice_equal(*(const HgSlice *)a, *(const HgSlice *)b);
}

static gpointer build_index(gpointer unused G_GNUC_UNUSED)
{
    static HgSlice names[G_N_ELEMENTS(methods)];
    GHashTable *index = g_hash_table_new(hash_slice, equal_slices);
    for (size_t i = SHARED_ROWS; i < G_N_ELEMENTS(methods); i++) {
        names[i] = hg_slice_of(methods[i].name);
        g_hash_table_insert(index, &names[i], (gpointer)&methods[i]);
    }
    return index;
}

const HgMethod *hg_method_find(HgSlice name)
{
    static GOnce once = G_ONCE_INIT;
    const HgMethod *method = g_hash_table_lookup(g_once(&once, build_index, NULL), &name);
    if (method)
        return method;
    /* Nearly every release of Hive adds a way to read partitions. */
    return &methods[hg_slice_has_prefix(name, "get_partition") ? ROW_OTHER_PARTITION_READ : ROW_OTHER];
}

bool hg_method_is_known(const HgMethod *method)
{
    return hg_method_index(method) >= SHARED_ROWS;
}

size_t hg_method_count(void)
{
    return G_N_ELEMENTS(methods);
}

size_t hg_method_index(const HgMethod *method)
{
    return (size_t)(method - methods);
}

const HgMethod *hg_method_at(size_t index)
{
    return &methods[index];
}
