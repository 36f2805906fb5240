/* The tables of settings. A row has the key in the file, the flag and the variable, its help, its default,
 * and the field that it sets. A new setting takes a row, and a field in HgConfig, HgPolicy or HgScope. */
#pragma once

#include "proxy/config.h"

/* Each kind fixes the type of the field. The lists come last. */
typedef enum {
    HG_SETTING_SWITCH,    /* bool */
    HG_SETTING_COUNT,     /* unsigned */
    HG_SETTING_SIZE,      /* size_t */
    HG_SETTING_DURATION,  /* int64_t */
    HG_SETTING_CHOICE,    /* an enum, in the order of `choices` */
    HG_SETTING_ACTION,    /* HgAction, one of `choices` */
    HG_SETTING_TEXT,      /* char * */
    HG_SETTING_PATH,      /* char * */
    HG_SETTING_ENDPOINT,  /* HgEndpoint */
    HG_SETTING_ENDPOINTS, /* GArray of HgEndpoint */
    HG_SETTING_NETWORKS,  /* GArray of HgNetwork */
    HG_SETTING_WORDS,     /* char ** */
    HG_SETTING_PATTERNS,  /* char **, for tables */
} HgSettingKind;

typedef enum {
    HG_TOPIC_MAIN,
    HG_TOPIC_RULES,
    HG_TOPIC_CONNECTIONS,
    HG_TOPIC_LOGS,
    HG_TOPIC_TLS,
    HG_TOPIC_CLUSTER,
    HG_TOPIC_COUNT,
} HgTopic;

typedef struct {
    const char *name;
    HgTopic topic;
    HgSettingKind kind;
    bool in_policy; /* whether `offset` is into HgPolicy, rather than the owner itself */
    size_t offset;
    const char *fallback; /* the default, as one would write it; NULL for none */
    const char *help;
    bool no_reload; /* it is read only at the start */
    const char *const *choices;
    const char *needs;        /* a setting without which this one would be ignored */
    const char *default_host; /* of an address to listen on */
    const char *placeholder;  /* for the value in the help, if the kind's is too vague */
    int64_t least;            /* of a count, size or duration, or the number of networks */
    unsigned most;            /* of a count; 0 for no bound of its own */
} HgSetting;

/* The rows that an HgConfig owns, and those of an HgScope. Each table ends with a row that has no name. */
const HgSetting *hg_settings(void);
const HgSetting *hg_scope_settings(void);

/* NULL if there is none. */
const HgSetting *hg_setting_find(const HgSetting *table, const char *name);

/* A configuration in which each setting has its default. */
HgConfig *hg_settings_defaults(void);

/* Whether the value is a list, so that repeating the flag adds to it. */
static inline bool hg_setting_is_list(const HgSetting *setting)
{
    return setting->kind >= HG_SETTING_ENDPOINTS;
}

/* Sets the field. An empty `text` unsets a text, an address or a list. A relative path is taken from
 * `folder`, unless that is NULL. */
bool hg_setting_apply(const HgSetting *setting, void *owner, const char *text, const char *folder,
                      GError **error);

/* The field's value in a form that hg_setting_apply reads back. */
char *hg_setting_text(const HgSetting *setting, const void *owner);

/* Adds the setting's option to a group whose data is a GStrvBuilder. The option only appends SETTING=VALUE to
 * that, since each reload lays the flags over the file again. */
void hg_setting_add_flag(const HgSetting *setting, GOptionGroup *group);
