/* A fuzz target gives any bytes to some parsers, and requires properties of what they make of them.
 * libFuzzer runs it for a campaign (fuzzer.c), and CTest on seeded mutations (replay.c). */
#pragma once

#include "base/file.h"
#include "base/json.h"

typedef struct {
    /* Whether the input was taken. Every seed must be, unless its name starts with "bad-". */
    bool (*run)(esp_arena *arena, esp_str input, esp_error *err);
    const char *words; /* for mutations, with spaces between */
} fuzz_target;

_Noreturn void fuzz_fail(const char *file, int line, const char *format, ...) ESP_PRINTF(3, 4);
bool fuzz_is_taken(esp_status status, const esp_error *err, const char *file, int line);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, "%s", #condition))
/* These two expect `esp_error *err` in scope. The first call must succeed. The second may refuse,
 * but must say why, and must not run out of memory. */
#define MUST(call) ((call) ? fuzz_fail(__FILE__, __LINE__, "%s: %s", #call, err->message) : (void)0)
#define TAKES(call) (*err->message = '\0', fuzz_is_taken(call, err, __FILE__, __LINE__))

void *fuzz_alloc(esp_arena *arena, size_t count, size_t size);
/* A copy with nothing after it, so that AddressSanitizer sees a read past its end. */
esp_str fuzz_exact(esp_arena *arena, esp_str bytes);
/* What was written to a buffer. */
esp_str fuzz_text(const esp_buf *b);
/* Takes off what comes before the next line of "====", and that line. */
esp_str fuzz_part(esp_arena *arena, esp_str *input);

static inline bool fuzz_is_utf8(esp_str text) { return esp_utf8_valid_prefix(text) == text.len; }
static inline bool fuzz_is_within(esp_str part, esp_str whole) {
    return !part.len || (part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len);
}

/* A temporary folder, in memory where the system has one. */
const char *fuzz_folder(void);
/* Writes a file there, which lasts as long as the arena, and gives its path. */
const char *fuzz_file(esp_arena *arena, const char *name, esp_str bytes);

/* What stands in for the other side of a pipe or a connection; see stand_ins.c. */
typedef struct {
    esp_str lines; /* that workers answer, one for each request */
    int code;      /* of a server's replies, */
    esp_str body;  /* and their body; without one, each takes a part of `lines` */
} fuzz_script;
extern fuzz_script fuzz_peer;

/* For the two programs. */

typedef struct {
    const fuzz_target *target;
    esp_arena *arena;
    esp_names names;
    esp_str *seeds; /* one for each name */
    ESP_VEC(esp_str) words;
} fuzz_campaign;

/* Exits, with a list of the targets, if `name` is none. */
const fuzz_campaign *fuzz_open(const char *name);
bool fuzz_run(const fuzz_campaign *campaign, esp_str input, esp_error *err);

enum { FUZZ_LONGEST = 8192 };
/* Changes `len` bytes in place, within room for `most`, and gives their new count. */
size_t fuzz_mutate(const fuzz_campaign *campaign, uint64_t seed, char *bytes, size_t len,
                   size_t most);
