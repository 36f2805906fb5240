/* The few calls and fields of a Hive Metastore that `doctor` uses. Only method names, ids and types are on the
 * wire. Exceptions are left out, because cli/doctor/link.c reads them itself. */
namespace c_glib Hms

struct Column {
  1: string name
  2: string type
}

struct Serde {
  2: string library
  3: map<string, string> parameters
}

struct Storage {
  1: list<Column> columns
  2: optional string location
  3: string input_format
  4: string output_format
  7: Serde serde
}

struct Table {
  1: string name
  2: string database
  3: string owner
  5: i32 access_time
  7: Storage storage
  8: list<Column> partition_keys
  9: map<string, string> parameters
  12: string type
}

struct Context {
  1: map<string, string> properties
}

struct OneName {
  1: string database
  2: string table
}

struct ManyNames {
  1: string database
  2: list<string> tables
}

struct ManyTables {
  1: list<Table> tables
}

/* Where doctor has no use for a call's result, it is declared void, and skipped. */
service Metastore {
  string getVersion()
  string get_config_value(1: string key, 2: string fallback)
  void get_catalogs()
  void get_table(1: string database, 2: string table)
  void get_table_req(1: OneName request)
  list<Table> get_table_objects_by_name(1: string database, 2: list<string> tables)
  ManyTables get_table_objects_by_name_req(1: ManyNames request)
  void create_table(1: Table table)
  void alter_table_with_environment_context(1: string database, 2: string name, 3: Table table, 4: Context context)
  void drop_table(1: string database, 2: string table, 3: bool delete_data)
}
