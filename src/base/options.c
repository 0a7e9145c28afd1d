#include "base/options.h"

#include "base/json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* The word at `index` in "a|b|c"; `ptr` is NULL past the end. */
static esp_str choice_at(const char *choices, int index) {
    for (; index > 0; index--) {
        choices = strchr(choices, '|');
        if (!choices) return (esp_str){0};
        choices++;
    }
    return (esp_str){choices, strcspn(choices, "|")};
}

bool esp_same_key(esp_str a, esp_str b) {
    if (a.len != b.len) return false;
    for (size_t i = 0; i < a.len; i++)
        if ((a.ptr[i] == '-' ? '_' : a.ptr[i]) != (b.ptr[i] == '-' ? '_' : b.ptr[i])) return false;
    return true;
}

static bool parse_bool(const char *text, bool *out) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < ESP_COUNT(words); i++) {
        if (!esp_caseless_same(text, words[i])) continue;
        *out = i % 2;
        return true;
    }
    return false;
}

static bool parse_int(const esp_option *option, const char *text, int64_t *out) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end || (double)value < option->min || (double)value > option->max)
        return false;
    *out = value;
    return true;
}

static bool parse_real(const esp_option *option, const char *text, double *out) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= option->min && value <= option->max)) return false;
    *out = value;
    return true;
}

static bool parse_bytes(const char *text, uint64_t *out) {
    static const char units[] = "kmgt";
    char *end;
    double value = strtod(text, &end);
    if (end == text) return false;
    const char *unit = *end ? strchr(units, esp_lower(*end)) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        end += end[1] == 'i' ? 2 : 1;
    }
    if ((*end && !esp_caseless_same(end, "B")) || !(value >= 0 && value < 0x1p62)) return false;
    *out = (uint64_t)value;
    return true;
}

static bool parse_choice(const esp_option *option, esp_str text, int *out) {
    for (int i = 0; choice_at(option->choices, i).ptr; i++) {
        if (!esp_same_key(choice_at(option->choices, i), text)) continue;
        *out = i;
        return true;
    }
    return false;
}

static const char **numbers_of(const esp_setting *s) {
    return (const char **)((char *)s->field - s->option->offset + s->option->numbers);
}

/* What follows "CHOICE:", if that is one or more small numbers with commas between. */
static const char *find_numbers(const esp_option *option, const char *text) {
    const size_t len = option->numbered ? strlen(option->numbered) : 0;
    if (!len || strncmp(text, option->numbered, len) != 0 || text[len] != ':') return NULL;
    for (const char *at = text + len + 1;; at++) {
        const size_t digits = strspn(at, "0123456789");
        at += digits;
        if (!digits || digits > 4 || *at != ',')
            return digits && digits <= 4 && !*at ? text + len + 1 : NULL;
    }
}

static esp_status refuse_value(esp_arena *arena, const esp_setting *setting, const char *text,
                               esp_error *err) {
    const esp_option *o = setting->option;
    esp_buf b = {arena};
    esp_setting_flag(setting, &b);
    esp_buf_text(&b, " takes ");
    if (o->type == ESP_OPT_INT)
        esp_buf_printf(&b, "a whole number from %.0f to %.0f", o->min, o->max);
    if (o->type == ESP_OPT_REAL) esp_buf_printf(&b, "a number from %g to %g", o->min, o->max);
    if (o->type == ESP_OPT_BOOL) esp_buf_text(&b, "true or false");
    if (o->type == ESP_OPT_BYTES) esp_buf_text(&b, "a size such as 512M or 4G");
    if (o->type == ESP_OPT_CHOICE) esp_buf_printf(&b, "one of %s", o->choices);
    if (o->numbered) esp_buf_printf(&b, ", or numbers as in %s:0,1", o->numbered);
    ESP_NEED(!b.failed);
    return esp_fail(err, ESP_ERR_INPUT, "%.*s, not \"%.120s\"", ESP_STR_ARG(b), text);
}

static esp_status assign(esp_arena *arena, const esp_setting *setting, const char *text,
                         esp_error *err) {
    const esp_option *option = setting->option;
    bool ok = true;
    switch (option->type) {
    case ESP_OPT_INT: ok = parse_int(option, text, setting->field); break;
    case ESP_OPT_REAL: ok = parse_real(option, text, setting->field); break;
    case ESP_OPT_BOOL: ok = parse_bool(text, setting->field); break;
    case ESP_OPT_BYTES: ok = parse_bytes(text, setting->field); break;
    case ESP_OPT_CHOICE: {
        const char *numbers = find_numbers(option, text);
        ok = parse_choice(option, esp_cstr(numbers ? option->numbered : text), setting->field);
        if (numbers) ESP_NEED(numbers = esp_strdup(arena, esp_cstr(numbers)));
        if (option->numbered) *numbers_of(setting) = numbers;
        break;
    }
    case ESP_OPT_TEXT:
        ESP_NEED(*(const char **)setting->field = esp_strdup(arena, esp_cstr(text)));
        break;
    case ESP_OPT_LIST:
        if (!setting->given) ((esp_names *)setting->field)->len = 0; /* drop the default */
        ESP_NEED(text = esp_strdup(arena, esp_cstr(text)));
        ESP_PUSH(arena, *(esp_names *)setting->field, text);
        break;
    }
    return ok ? ESP_OK : refuse_value(arena, setting, text, err);
}

const char *esp_setting_initial(const esp_setting *setting) {
    for (const char *const *pair = setting->group->initials; pair && *pair; pair += 2)
        if (!strcmp(pair[0], setting->option->name)) return pair[1];
    return setting->option->initial;
}

esp_status esp_options_add(esp_options *options, const esp_option_group *group, esp_error *err) {
    if (esp_options_get(options, group)) return ESP_OK;
    const esp_option_group *table = group->like ? group->like : group;
    char *values;
    ESP_ALLOC(options->arena, values, table->size);
    for (size_t i = 0; i < table->count; i++) {
        const esp_option *option = &table->options[i];
        esp_setting setting = {group, option, option->name, values + option->offset};
        if (group->prefix)
            ESP_NEED(setting.key =
                         esp_format(options->arena, "%s.%s", group->prefix, option->name));
        if (esp_options_find(options, esp_cstr(setting.key)))
            return esp_fail(err, ESP_ERR_UNSUPPORTED,
                            "two groups of options have %s; give one another prefix", setting.key);
        const char *initial = esp_setting_initial(&setting);
        if (initial) ESP_TRY(assign(options->arena, &setting, initial, err));
        ESP_PUSH(options->arena, options->settings, setting);
    }
    return ESP_OK;
}

void *esp_options_get(const esp_options *options, const esp_option_group *group) {
    for (size_t i = 0; i < options->settings.len; i++) {
        const esp_setting *setting = &options->settings.items[i];
        if (setting->group == group) return (char *)setting->field - setting->option->offset;
    }
    return NULL;
}

esp_setting *esp_options_find(const esp_options *options, esp_str key) {
    for (size_t i = 0; i < options->settings.len; i++)
        if (esp_same_key(esp_cstr(options->settings.items[i].key), key))
            return &options->settings.items[i];
    for (const char *const *pair = options->aliases; pair && *pair; pair += 2)
        if (esp_same_key(esp_cstr(pair[0]), key))
            return esp_options_find(options, esp_cstr(pair[1]));
    return NULL;
}

static void put_flag(esp_buf *out, esp_str key) {
    esp_buf_text(out, "--");
    for (size_t i = 0; i < key.len; i++)
        esp_buf_char(out, (char)(key.ptr[i] == '_' ? '-' : key.ptr[i]));
}

esp_status esp_options_require(const esp_options *options, esp_str key, esp_setting **out,
                               esp_error *err) {
    *out = esp_options_find(options, key);
    if (*out) return ESP_OK;
    const char *nearest = NULL;
    size_t best = 3 + key.len / 5;
    for (size_t i = 0; i < options->settings.len; i++) {
        size_t distance = esp_str_distance(key, esp_cstr(options->settings.items[i].key));
        if (distance >= best) continue;
        best = distance;
        nearest = options->settings.items[i].key;
    }
    esp_buf b = {options->arena};
    put_flag(&b, key);
    esp_buf_text(&b, nearest ? "; did you mean " : "; --help lists the options");
    if (nearest) put_flag(&b, esp_cstr(nearest));
    ESP_NEED(!b.failed);
    return esp_fail(err, ESP_ERR_INPUT, "unknown option %.*s%s", ESP_STR_ARG(b),
                    nearest ? "?" : "");
}

/* Two aliases of one option look like two options, so neither may silently win. */
static esp_status note_alias(esp_arena *arena, esp_setting *s, esp_str alias, const char *text,
                             esp_error *err) {
    if (s->alias && !esp_same_key(esp_cstr(s->alias), alias) && strcmp(s->alias_text, text) != 0)
        return esp_fail(err, ESP_ERR_INPUT, "%s and %.*s both mean %s here; give only one",
                        s->alias, ESP_STR_ARG(alias), s->key);
    ESP_NEED(s->alias = esp_strdup(arena, alias));
    ESP_NEED(s->alias_text = esp_strdup(arena, esp_cstr(text)));
    return ESP_OK;
}

esp_status esp_options_set(esp_options *options, esp_str key, const char *text, esp_error *err) {
    esp_setting *setting;
    ESP_TRY(esp_options_require(options, key, &setting, err));
    if (text && !esp_same_key(key, esp_cstr(setting->key)))
        ESP_TRY(note_alias(options->arena, setting, key, text, err));
    ESP_TRY(assign(options->arena, setting, text, err));
    setting->given = true;
    return ESP_OK;
}

esp_status esp_options_prefer(esp_options *options, const char *key, const char *text,
                              esp_error *err) {
    esp_setting *setting;
    ESP_TRY(esp_options_require(options, esp_cstr(key), &setting, err));
    return setting->given ? ESP_OK : assign(options->arena, setting, text, err);
}

static bool is_switch(const esp_setting *setting) {
    return setting && setting->option->type == ESP_OPT_BOOL;
}

esp_status esp_options_parse(esp_options *options, int argc, char *const *argv, esp_names *words,
                             esp_error *err) {
    for (int i = 0; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0) {
            ESP_PUSH(options->arena, *words, argv[i]);
            continue;
        }
        esp_str key = {argv[i] + 2, strcspn(argv[i] + 2, "=")};
        const char *value = key.ptr[key.len] ? key.ptr + key.len + 1 : NULL;
        if (!value && key.len > 3 && esp_same_key(esp_str_slice(key, 0, 3), ESP_STR("no-")) &&
            is_switch(esp_options_find(options, esp_str_from(key, 3)))) {
            key = esp_str_from(key, 3);
            value = "false";
        }
        esp_setting *setting;
        ESP_TRY(esp_options_require(options, key, &setting, err));
        bool is_last = i + 1 == argc;
        const char *next = is_last ? "" : argv[i + 1];
        bool unused;
        if (!value && is_switch(setting) && !parse_bool(next, &unused)) value = "true";
        if (!value) {
            if (is_last || (!strncmp(next, "--", 2) &&
                            esp_options_find(options, (esp_str){next + 2, strcspn(next + 2, "=")})))
                return esp_fail(err, ESP_ERR_INPUT, "%s needs a value", argv[i]);
            value = argv[++i];
        }
        if (setting->option->joins && setting->given)
            ESP_NEED(
                value = esp_format(options->arena, "%s,%s", *(const char **)setting->field, value));
        ESP_TRY(esp_options_set(options, key, value, err));
    }
    return ESP_OK;
}

void esp_setting_flag(const esp_setting *setting, esp_buf *out) {
    put_flag(out, esp_cstr(setting->key));
}

void esp_setting_value(const esp_setting *setting, esp_buf *out) {
    const void *field = setting->field;
    switch (setting->option->type) {
    case ESP_OPT_INT: esp_put_int(out, NULL, *(const int64_t *)field); break;
    case ESP_OPT_BYTES: esp_put_int(out, NULL, (int64_t) * (const uint64_t *)field); break;
    case ESP_OPT_REAL: esp_put_real(out, NULL, *(const double *)field); break;
    case ESP_OPT_BOOL: esp_put_bool(out, NULL, *(const bool *)field); break;
    case ESP_OPT_TEXT: esp_put_text(out, NULL, *(const char *const *)field); break;
    case ESP_OPT_CHOICE:
        esp_put_str(out, NULL, choice_at(setting->option->choices, *(const int *)field));
        if (!setting->option->numbered || !*numbers_of(setting) || out->failed) break;
        out->len--; /* the numbers go inside the quotes */
        esp_buf_printf(out, ":%s\"", *numbers_of(setting));
        break;
    case ESP_OPT_LIST: {
        const esp_names *list = field;
        esp_put_open(out, NULL, '[');
        for (size_t i = 0; i < list->len; i++) esp_put_text(out, NULL, list->items[i]);
        esp_put_close(out, ']');
        break;
    }
    }
}

bool esp_options_given_now(const esp_options *options, const char *key) {
    const esp_setting *s = esp_options_find(options, esp_cstr(key));
    return s && s->given && !s->adopted;
}

esp_status esp_options_refuse(const esp_options *options, const char *key, const char *use,
                              esp_error *err) {
    if (!esp_options_given_now(options, key)) return ESP_OK;
    esp_buf flag = {options->arena};
    put_flag(&flag, esp_cstr(key));
    ESP_NEED(!flag.failed);
    return esp_fail(err, ESP_ERR_INPUT, "%.*s is only for %s; leave it out, or choose that",
                    ESP_STR_ARG(flag), use);
}

esp_status esp_options_refuse_all(const esp_options *options, const char *start, const char *use,
                                  esp_error *err) {
    for (size_t i = 0; i < options->settings.len; i++) {
        const char *key = options->settings.items[i].key;
        if (esp_str_starts(esp_cstr(key), esp_cstr(start)))
            ESP_TRY(esp_options_refuse(options, key, use, err));
    }
    return ESP_OK;
}

bool esp_options_any_given(const esp_options *options, const char *start) {
    for (size_t i = 0; i < options->settings.len; i++) {
        const esp_setting *s = &options->settings.items[i];
        if (s->given && !s->adopted && esp_str_starts(esp_cstr(s->key), esp_cstr(start)))
            return true;
    }
    return false;
}

esp_names esp_setting_inputs(const esp_setting *s) {
    if (!s->option->input) return (esp_names){0};
    if (s->option->type == ESP_OPT_LIST) return *(esp_names *)s->field;
    return (esp_names){s->field, *(const char **)s->field != NULL};
}
