#include "env/alfworld/kinds.h"

enum { EVERY_KIND = (1 << ALF_KINDS) - 1 };

static const char *const words[ALF_KINDS] = {"clean", "heat", "cool", "place", "two", "lamp"};

esp_str esp_alf_kind_label(int kind) {
    return esp_cstr(kind == ALF_PLACE_TWO ? "place two" : words[kind]);
}

static alf_kinds named_by(esp_str word) {
    for (int kind = 0; kind < ALF_KINDS; kind++)
        if (esp_str_equal(word, esp_cstr(words[kind])) ||
            esp_str_equal(word, esp_alf_kind_label(kind)))
            return 1U << kind;
    return 0;
}

static alf_kinds present_in(const alf_library *library) {
    alf_kinds kinds = 0;
    for (esp_split split = 0; split <= ESP_SPLIT_TEST; split++)
        for (size_t i = 0; i < library->splits[split].len; i++)
            kinds |= 1U << library->splits[split].items[i]->file.start.goal.kind;
    return kinds;
}

static esp_status refuse(const char *fault, esp_str word, alf_kinds known, esp_error *err) {
    esp_error names = {""};
    for (int kind = 0; kind < ALF_KINDS; kind++)
        if (known >> kind & 1)
            esp_error_set(&names, "%s%s%s", names.message, *names.message ? ", " : "", words[kind]);
    return esp_fail(err, ESP_ERR_INPUT, "--alfworld.kinds: %s \"%.*s\"; use all, or some of %s",
                    fault, ESP_STR_BRIEF(word), names.message);
}

esp_status esp_alf_kinds_read(const char *list, const alf_library *library, alf_kinds *out,
                              esp_error *err) {
    const esp_str all = esp_cstr(list ? list : "all");
    const alf_kinds present = present_in(library);
    *out = 0;
    for (size_t at = 0, end; at <= all.len; at = end + 1) {
        end = ESP_MIN(esp_str_find(all, ESP_STR(","), at), all.len);
        const esp_str word = esp_str_trim(esp_str_slice(all, at, end));
        const alf_kinds named = esp_str_equal(word, ESP_STR("all")) ? EVERY_KIND : named_by(word);
        if (!named) return refuse("there is no kind", word, EVERY_KIND, err);
        if (!(named & present)) return refuse("the folder has no game of", word, present, err);
        *out |= named;
    }
    return ESP_OK;
}

esp_status esp_alf_select(esp_arena *arena, const alf_shelf *games, alf_kinds kinds, alf_shelf *out,
                          esp_error *err) {
    for (size_t i = 0; i < games->len; i++)
        if (alf_is_among(games->items[i], kinds)) ESP_PUSH(arena, *out, games->items[i]);
    return ESP_OK;
}
