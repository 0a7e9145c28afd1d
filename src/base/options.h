/* Options, declared once. Flags, recipe keys, --help, a run's config.yaml and the reference page
 * all walk these tables. Defaults are text, and pass the same checks as a user's value. */
#pragma once

#include "base/file.h"

typedef enum {
    ESP_OPT_INT,
    ESP_OPT_REAL,
    ESP_OPT_BOOL,
    ESP_OPT_TEXT,   /* NULL until given, unless it has a default */
    ESP_OPT_LIST,   /* text; the flag may repeat */
    ESP_OPT_CHOICE, /* the index of a word in `choices` */
    ESP_OPT_BYTES,  /* a size such as 512M or 1.5G */
} esp_option_type;

/* The type tag comes from the field itself, so the two cannot disagree. */
#define ESP_FIELD(S, f)                                                                            \
    .name = #f, .offset = offsetof(S, f),                                                          \
    .type = _Generic(((S *)0)->f, int64_t                                                          \
                     : ESP_OPT_INT, double                                                         \
                     : ESP_OPT_REAL, bool                                                          \
                     : ESP_OPT_BOOL, const char *                                                  \
                     : ESP_OPT_TEXT, esp_names                                                     \
                     : ESP_OPT_LIST, int                                                           \
                     : ESP_OPT_CHOICE, uint64_t                                                    \
                     : ESP_OPT_BYTES)

typedef struct {
    const char *name;
    size_t offset;
    esp_option_type type;
    const char *initial; /* without one, the field is zero until it is given */
    double min, max;     /* of a number */
    const char *choices; /* "a|b|c" */
    const char *value;   /* what --help calls a text value, such as FILE */
    bool incidental;     /* does not affect what is learned, so a resumed run may change it */
    bool inherited;      /* a trained model expects the value that it was trained with */
    bool resolved;       /* its default means "choose for me", and a run stores what was chosen */
    bool input;          /* names a file or model, which ranks compare by its contents */
    bool joins;          /* a list with commas, which repeating the flag extends */
    const char *help;
    /* Optional: the choice that may add ":0,1", and the offset of the text that gets those numbers.
     */
    const char *numbered;
    size_t numbers;
} esp_option;

typedef struct esp_option_group {
    const char *title;
    const char *prefix; /* "babyai" makes --babyai.text; NULL for none */
    const esp_option *options;
    size_t count;
    size_t size; /* of the struct that holds the values */
    const struct esp_option_group
        *like;                   /* in place of those three: its options, under this prefix */
    const char *const *initials; /* optional, where those differ: name, default, ..., NULL */
} esp_option_group;

#define ESP_GROUP(title, prefix, S, table)                                                         \
    { title, prefix, table, ESP_COUNT(table), sizeof(S) }

/* One option of a set, with its value. */
typedef struct {
    const esp_option_group *group;
    const esp_option *option;
    const char *key; /* "lora_rank", "babyai.text" */
    void *field;
    bool given;                     /* by the user, and not by a default */
    bool adopted;                   /* but only through the run that is being resumed */
    const char *alias, *alias_text; /* the last of its other names that it was given under */
} esp_setting;

/* The options of one command. Start with `esp_options o = {arena}`. */
typedef struct {
    esp_arena *arena;
    ESP_VEC(esp_setting) settings;
    const char *const *aliases; /* optional: another name, its key, ..., NULL */
} esp_options;

/* Whether two names are equal, taking `-` and `_` as the same. */
bool esp_same_key(esp_str a, esp_str b);

/* Adds a group at its defaults; adding it again does nothing. */
esp_status esp_options_add(esp_options *options, const esp_option_group *group, esp_error *err);
/* The struct with a group's values, or NULL if the group was not added. */
void *esp_options_get(const esp_options *options, const esp_option_group *group);
/* The setting for a key, in which `-` and `_` are the same; NULL if there is none. */
esp_setting *esp_options_find(const esp_options *options, esp_str key);
/* The same, but an unknown key fails, with the nearest known one as a hint. */
esp_status esp_options_require(const esp_options *options, esp_str key, esp_setting **out,
                               esp_error *err);
/* Whether the user gave the option this time, and not only to a run that is resumed. */
bool esp_options_given_now(const esp_options *options, const char *key);
/* Fails if so, and says that it is only for `use`. */
esp_status esp_options_refuse(const esp_options *options, const char *key, const char *use,
                              esp_error *err);
/* The same for each option whose key starts so. */
esp_status esp_options_refuse_all(const esp_options *options, const char *start, const char *use,
                                  esp_error *err);
/* Whether the user gave, this time, any option whose key starts so. */
bool esp_options_any_given(const esp_options *options, const char *start);
/* Sets a user's value. Each call adds one item to a list; the first replaces its default. */
esp_status esp_options_set(esp_options *options, esp_str key, const char *text, esp_error *err);
/* Changes a default: sets the value unless the user gave one. */
esp_status esp_options_prefer(esp_options *options, const char *key, const char *text,
                              esp_error *err);
/* Reads flags: --a-b V, --a-b=V, and for a switch --a and --no-a. Other words go to `words`. */
esp_status esp_options_parse(esp_options *options, int argc, char *const *argv, esp_names *words,
                             esp_error *err);

/* What it names of files and models, if it is an input. Changing them changes its value. */
esp_names esp_setting_inputs(const esp_setting *setting);
/* Its default as text; NULL if it has none. */
const char *esp_setting_initial(const esp_setting *setting);
/* Appends the flag ("--lora-rank"), or the value as JSON, which is valid YAML too. */
void esp_setting_flag(const esp_setting *setting, esp_buf *out);
void esp_setting_value(const esp_setting *setting, esp_buf *out);
