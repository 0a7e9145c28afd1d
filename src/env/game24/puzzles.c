#include "env/game24/puzzles.h"

#include <ctype.h>
#include <strings.h>

enum {
    HIGHEST_CARD = 13,
    FIRST_DEV = 801,
    FIRST_TEST = 901,
    LAST_TEST = 1000,
    LARGEST_FILE = 64 << 20
};

/* Takes the digits at the start of *text; -1 if there are none, or they pass `most`. */
static int64_t take_number(esp_str *text, int64_t most) {
    int64_t value = -1;
    for (; text->len && isdigit((unsigned char)*text->ptr); *text = esp_str_from(*text, 1)) {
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

/* Cuts *rest after the next `mark` that is outside quotes, and gives what came before it. */
static esp_str take_until(esp_str *rest, char mark) {
    size_t end = 0;
    for (bool quoted = false; end < rest->len && (quoted || rest->ptr[end] != mark); end++)
        quoted ^= rest->ptr[end] == '"';
    const esp_str taken = esp_str_trim(esp_str_slice(*rest, 0, end));
    *rest = esp_str_from(*rest, ESP_MIN(end + 1, rest->len));
    return taken;
}

static esp_str cell(esp_str line, int column) {
    esp_str text = {0};
    for (int i = 0; i <= column; i++) text = take_until(&line, ',');
    return text.len > 1 && *text.ptr == '"' ? esp_str_slice(text, 1, text.len - 1) : text;
}

static int column_of(esp_str header, const char *name) {
    for (int i = 0; header.len; i++) {
        const esp_str title = cell(take_until(&header, ','), 0);
        if (title.len == strlen(name) && !strncasecmp(title.ptr, name, title.len)) return i;
    }
    return -1;
}

static esp_status read_table(esp_arena *arena, const char *path, game24_puzzles *out,
                             esp_error *err) {
    esp_str rest;
    ESP_TRY_AT(esp_file_read(arena, path, LARGEST_FILE, &rest, err), err,
               "game24 takes a CSV file, all, or four numbers up to %d", GAME24_LARGEST);
    if (esp_str_starts(rest, ESP_STR("\uFEFF"))) rest = esp_str_from(rest, 3);
    const esp_str header = take_until(&rest, '\n');
    const int ranks = column_of(header, "Rank"), puzzles = column_of(header, "Puzzles");
    if (ranks < 0 || puzzles < 0)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s, line 1: name the columns Rank and Puzzles, with a comma between",
                        path);
    for (size_t number = 2; rest.len; number++) {
        const esp_str line = take_until(&rest, '\n');
        esp_str digits = cell(line, ranks);
        const int64_t rank = take_number(&digits, INT32_MAX);
        game24_hand hand;
        if (!line.len) continue;
        if (rank < 0 || digits.len || !esp_game24_read_hand(cell(line, puzzles), &hand))
            return esp_fail(
                err, ESP_ERR_INPUT,
                "%s, line %zu: give a whole Rank, and four whole numbers up to %d under "
                "Puzzles",
                path, number, GAME24_LARGEST);
        const esp_split split = rank < FIRST_DEV || rank > LAST_TEST ? ESP_SPLIT_TRAIN
                                : rank < FIRST_TEST                  ? ESP_SPLIT_DEV
                                                                     : ESP_SPLIT_TEST;
        ESP_PUSH(arena, out->splits[split], hand);
    }
    return ESP_OK;
}

esp_status esp_game24_load(esp_arena *arena, const char *source, game24_puzzles *out,
                           esp_error *err) {
    game24_hand hand = {0};
    *out = (game24_puzzles){0};
    if (!strcmp(source, "all")) return deal_all(arena, hand, 1, esp_rng_seed(24), out, err);
    if (!esp_game24_read_hand(esp_cstr(source), &hand)) return read_table(arena, source, out, err);
    for (esp_split split = 0; split <= ESP_SPLIT_TEST; split++)
        ESP_PUSH(arena, out->splits[split], hand);
    return ESP_OK;
}
