/* The linker sends the library's calls of these functions here, so no target starts a process or
 * makes a connection. */
#include "fuzz/fuzz.h"

#include "base/process.h"
#include "data/http.h"

#define IN_PLACE_OF(name) __typeof__(name) __wrap_##name

IN_PLACE_OF(esp_file_map);
IN_PLACE_OF(esp_file_evict);
IN_PLACE_OF(esp_http_send);
IN_PLACE_OF(esp_process_start);
IN_PLACE_OF(esp_process_ask);
IN_PLACE_OF(esp_process_left_early);
IN_PLACE_OF(esp_process_abandon);
IN_PLACE_OF(esp_process_dismiss);

fuzz_script fuzz_peer;

/* AddressSanitizer would not see a read past the end of a mapped file. */
esp_status __wrap_esp_file_map(esp_arena *arena, const char *path, esp_str *out, esp_error *err) {
    ESP_TRY(esp_file_read(arena, path, ESP_MAX_RECORD, out, err));
    *out = fuzz_exact(arena, *out);
    return ESP_OK;
}

void __wrap_esp_file_evict(esp_str mapped) { (void)mapped; }

/* Whatever it was told before, all that we send is a JSON object. */
static void check_request(esp_arena *arena, esp_str request, esp_error *err) {
    json_object *value;
    MUST(esp_json_parse(arena, request, &value, err));
    REQUIRE(json_object_is_type(value, json_type_object));
}

esp_status __wrap_esp_http_send(esp_http *http, const esp_http_request *request, esp_arena *arena,
                                esp_http_response *out, esp_error *err) {
    (void)http;
    if (request->method == ESP_HTTP_POST) check_request(arena, request->body, err);
    const esp_str body = fuzz_peer.body.ptr ? fuzz_peer.body : fuzz_part(arena, &fuzz_peer.lines);
    *out = (esp_http_response){fuzz_peer.code, .body = body};
    return ESP_OK;
}

struct esp_process {
    esp_arena *scratch;
};

esp_status __wrap_esp_process_start(esp_arena *arena, const char *command,
                                    esp_process_limits limits, esp_process **out, esp_error *err) {
    (void)command, (void)limits;
    ESP_ALLOC(arena, *out, 1);
    return esp_arena_child(arena, &(*out)->scratch, err);
}

esp_status __wrap_esp_process_ask(esp_process *process, esp_str request, esp_str *reply,
                                  esp_error *err) {
    esp_arena_clear(process->scratch); /* a reply lasts only until the next call */
    check_request(process->scratch, request, err);
    REQUIRE(esp_str_find(request, ESP_STR("\n"), 0) == request.len - 1);
    if (!fuzz_peer.lines.len) return esp_fail(err, ESP_ERR_IO, "exited");
    *reply = fuzz_exact(process->scratch, esp_str_take(&fuzz_peer.lines, '\n'));
    return ESP_OK;
}

bool __wrap_esp_process_left_early(const esp_process *process) { return !process; }

void __wrap_esp_process_abandon(esp_process *process, esp_error *err) { (void)process, (void)err; }

void __wrap_esp_process_dismiss(esp_process *process) { (void)process; }

#ifdef ESP_FUZZ
/* The end of an empty ESP_VEC is NULL + 0, which GCC allows and the next C standard defines. Clang
 * has one check for that and for all other bad arithmetic on pointers. */
void __ubsan_handle_pointer_overflow_abort(void *place, uintptr_t base, uintptr_t result);
void __wrap___ubsan_handle_pointer_overflow(void *place, uintptr_t base, uintptr_t result);

void __wrap___ubsan_handle_pointer_overflow(void *place, uintptr_t base, uintptr_t result) {
    if (base || result) __ubsan_handle_pointer_overflow_abort(place, base, result);
}
#endif
