#include "data/fetch.h"

#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_REDIRECTS = 10 };
#define FIRST_PAUSE 0.5
#define LONGEST_PAUSE 8.0

static bool is_decimal(const char *text) {
    return text && *text && !text[strspn(text, "0123456789.")];
}

/* NaN if the server names no time. */
static double asked_pause(const esp_http_response *response) {
    const char *milliseconds = esp_http_header(response, "retry-after-ms");
    if (is_decimal(milliseconds)) return strtod(milliseconds, NULL) / 1000;
    const char *after = esp_http_header(response, "Retry-After");
    if (is_decimal(after)) return strtod(after, NULL);
    const time_t date = after ? curl_getdate(after, NULL) : -1;
    if (date >= 0) return fmax(difftime(date, time(NULL)), 0);
    /* The Hub sends this with every reply: r requests remain for t seconds, rounded down. */
    const char *limit = response->code == 429 ? esp_http_header(response, "RateLimit") : NULL;
    const char *spent = limit ? strstr(limit, "r=0") : NULL;
    const char *reset = spent ? strstr(spent, "t=") : NULL;
    return reset ? fmax(strtod(reset + 2, NULL), 0) + 1 : NAN;
}

double esp_fetch_pause(const esp_http_response *response, int failures, esp_rng *rng) {
    const double asked = asked_pause(response);
    if (!isnan(asked)) return asked;
    const double pause = fmin(ldexp(FIRST_PAUSE, failures - 1), LONGEST_PAUSE);
    return rng ? pause * (1 - esp_rng_uniform(rng) / 4) : pause;
}

esp_status esp_fetch_await(const esp_patience *patience, const esp_http_response *response,
                           int failures, const char *why, bool *again, esp_error *err) {
    const double pause = esp_fetch_pause(response, failures, patience->rng);
    *again =
        response->is_transient && failures <= patience->retries && pause <= patience->longest_wait;
    if (!*again) return ESP_OK;
    if (!patience->is_quiet) esp_warn(patience->monitor, "trying again in %g s: %s", pause, why);
    return esp_pause(patience->monitor, pause, err);
}

bool esp_fetch_is_redirect(const esp_http_request *request, const esp_http_response *response) {
    const int code = response->code;
    if (code / 100 != 3 || !esp_http_header(response, "Location")) return false;
    return request->method != ESP_HTTP_POST || code == 303 || code == 307 || code == 308;
}

static bool is_at(const esp_url *url, esp_str scheme, esp_str port) {
    return esp_str_starts(esp_cstr(url->origin), scheme) &&
           esp_str_ends(esp_cstr(url->origin), port);
}

esp_status esp_fetch_follow(esp_arena *arena, const esp_http_response *response,
                            esp_http_request *request, esp_error *err) {
    esp_url from, to;
    ESP_TRY(esp_url_parse(arena, request->url, NULL, &from, err));
    if (request->redirects++ == MOST_REDIRECTS)
        return esp_fail(err, ESP_ERR_IO, "%s redirects without end; check the address",
                        from.origin);
    ESP_TRY(esp_url_parse(arena, request->url, esp_http_header(response, "Location"), &to, err));
    const bool is_upgrade = esp_caseless_same(from.host, to.host) &&
                            is_at(&from, ESP_STR("http:"), ESP_STR(":80")) &&
                            is_at(&to, ESP_STR("https:"), ESP_STR(":443"));
    if (!is_upgrade && !esp_caseless_same(from.origin, to.origin)) request->token = NULL;
    if (response->code == 303 && request->method == ESP_HTTP_POST) request->method = ESP_HTTP_GET;
    request->url = to.url;
    return ESP_OK;
}

static esp_status try_once(esp_http *http, esp_http_request request, esp_arena *arena,
                           esp_http_response *out, esp_error *err) {
    for (;;) {
        ESP_TRY(esp_http_send(http, &request, arena, out, err));
        if (request.is_enough && request.is_enough(&request, out)) return ESP_OK;
        if (!esp_fetch_is_redirect(&request, out)) return ESP_OK;
        ESP_TRY(esp_fetch_follow(arena, out, &request, err));
    }
}

esp_status esp_fetch(esp_http *http, const esp_http_request *request, const esp_patience *patience,
                     esp_arena *arena, esp_http_response *out, esp_error *err) {
    for (int failures = 1;; failures++) {
        const esp_status status = try_once(http, *request, arena, out, err);
        if (!out->is_transient) return status;
        const char *why =
            status ? err->message : esp_format(arena, "the server answered HTTP %d", out->code);
        bool again;
        ESP_NEED(why);
        ESP_TRY(esp_fetch_await(patience, out, failures, why, &again, err));
        if (!again) return status;
    }
}
