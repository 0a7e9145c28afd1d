#include "env/game24/puzzles.h"

#include "data/records.h"

enum { HIGHEST_CARD = 13, FIRST_DEV = 801, FIRST_TEST = 901, LAST_TEST = 1000 };

/* Takes the digits at the start of *text; -1 if there are none, or they pass `most`. */
static int64_t take_number(esp_str *text, int64_t most) {
    int64_t value = -1;
    for (; text->len && esp_is_digit(*text->ptr); *text = esp_str_from(*text, 1)) {
        value = ESP_MAX(value, 0) * 10 + (*text->ptr - '0');
        if (value > most) return -1;
    }
    return value;
}

bool esp_game24_read_hand(esp_str text, game24_hand *out) {
    *out = (game24_hand){0};
    for (text = esp_str_trim(text); text.len && out->count < GAME24_NUMBERS;) {
        const int64_t value = take_number(&text, GAME24_LARGEST);
        if (value < 0) return false;
        esp_game24_insert(out, (game24_number){value, 1});
        while (text.len && (*text.ptr == ' ' || *text.ptr == ',')) text = esp_str_from(text, 1);
    }
    return !text.len && out->count == GAME24_NUMBERS;
}

/* A puzzle's split follows from its numbers. */
static esp_status deal_all(esp_arena *arena, game24_hand hand, int lowest, esp_rng rng,
                           game24_puzzles *out, esp_error *err) {
    for (int card = lowest; hand.count < GAME24_NUMBERS && card <= HIGHEST_CARD; card++) {
        game24_hand more = hand;
        esp_game24_insert(&more, (game24_number){card, 1});
        ESP_TRY(deal_all(arena, more, card, esp_rng_fork(rng, (uint64_t)card), out, err));
    }
    if (hand.count < GAME24_NUMBERS || !esp_game24_solvable(&hand)) return ESP_OK;
    const uint64_t tenth = esp_rng_below(&rng, 10);
    const esp_split split = tenth == 0   ? ESP_SPLIT_TEST
                            : tenth == 1 ? ESP_SPLIT_DEV
                                         : ESP_SPLIT_TRAIN;
    ESP_PUSH(arena, out->splits[split], hand);
    return ESP_OK;
}

/* A table's names are in lower case, and Parquet's or JSON's may be as they were published. */
static esp_str member(const json_object *record, const char *key, const char *published) {
    json_object *value = esp_json_get(record, esp_json_get(record, key) ? key : published);
    return esp_str_trim(esp_cstr(json_object_get_string(value)));
}

static esp_status add_puzzle(esp_arena *arena, const json_object *record, game24_puzzles *out,
                             esp_error *err) {
    esp_str digits = member(record, "rank", "Rank");
    const int64_t rank = take_number(&digits, INT32_MAX);
    game24_hand hand;
    if (rank < 0 || digits.len ||
        !esp_game24_read_hand(member(record, "puzzles", "Puzzles"), &hand))
        return esp_fail(err, ESP_ERR_INPUT,
                        "the row needs a whole Rank, and four whole numbers up to %d under Puzzles",
                        GAME24_LARGEST);
    const esp_split split = rank < FIRST_DEV || rank > LAST_TEST ? ESP_SPLIT_TRAIN
                            : rank < FIRST_TEST                  ? ESP_SPLIT_DEV
                                                                 : ESP_SPLIT_TEST;
    ESP_PUSH(arena, out->splits[split], hand);
    return ESP_OK;
}

static esp_status read_table(esp_arena *scratch, esp_arena *arena, const char *path,
                             const esp_monitor *monitor, game24_puzzles *out, esp_error *err) {
    esp_records *records;
    esp_arena *row;
    ESP_TRY_AT(esp_records_open(scratch, path, monitor, &records, err), err,
               "game24 takes a table of Rank and Puzzles, all, or four numbers up to %d",
               GAME24_LARGEST);
    ESP_TRY(esp_arena_child(scratch, &row, err));
    for (size_t i = 0; i < esp_records_count(records); i++, esp_arena_clear(row)) {
        json_object *record;
        ESP_TRY(esp_records_get(records, i, row, &record, err));
        ESP_TRY(esp_records_blame(records, i, add_puzzle(arena, record, out, err), err));
    }
    return ESP_OK;
}

esp_status esp_game24_load(esp_arena *arena, const char *source, const esp_monitor *monitor,
                           game24_puzzles *out, esp_error *err) {
    game24_hand hand = {0};
    *out = (game24_puzzles){0};
    if (!strcmp(source, "all")) return deal_all(arena, hand, 1, esp_rng_seed(24), out, err);
    if (!esp_game24_read_hand(esp_cstr(source), &hand))
        return ESP_WITH_ARENA(read_table, arena, source, monitor, out, err);
    for (esp_split split = 0; split <= ESP_SPLIT_TEST; split++)
        ESP_PUSH(arena, out->splits[split], hand);
    return ESP_OK;
}
