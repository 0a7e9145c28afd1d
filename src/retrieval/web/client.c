#include "retrieval/web/client.h"

#include "base/set.h"
#include "data/address.h"
#include "data/fetch.h"
#include "retrieval/web/robots.h"

#include <math.h>

enum { MAX_REDIRECTS = 5, MAX_ATTEMPTS = 3, MAX_URL = 8192, MAX_API_REPLY = 32 << 20 };
#define API_PATIENCE 120.0 /* seconds; a page, which has rivals, gets only the timeout */

/* On esp_now()'s clock. */
typedef struct {
    double last_reply, busy_until;
} visits;

struct esp_web {
    esp_arena *arena;
    const esp_web_config *config;
    const esp_monitor *monitor;
    esp_http *http;
    esp_str user_agent;
    esp_set hosts;
    ESP_VEC(visits) visits; /* of each host */
};

static esp_status check_config(const esp_web_config *config, esp_error *err) {
    if (config->record && config->replay)
        return esp_fail(err, ESP_ERR_INPUT, "give --web.record or --web.replay, but not both");
    if (config->replay && !esp_is_folder(config->replay))
        return esp_fail(err, ESP_ERR_INPUT,
                        "--web.replay: %s is no folder; make one with --web.record",
                        config->replay);
    if (!config->max_page || config->max_page > 256 << 20)
        return esp_fail(err, ESP_ERR_INPUT, "--web.max-page must be from 1 byte to 256M");
    for (const char *c = config->contact; c && *c; c++)
        if (*c < ' ' || *c > '~')
            return esp_fail(err, ESP_ERR_INPUT, "--web.contact must be one line of ASCII");
    for (size_t i = 0; i < config->allow_host.len; i++)
        if (strpbrk(config->allow_host.items[i], "/,* "))
            return esp_fail(err, ESP_ERR_INPUT,
                            "--web.allow-host takes one HOST or HOST:PORT, not \"%.120s\"; repeat "
                            "the flag for more",
                            config->allow_host.items[i]);
    return ESP_OK;
}

esp_status esp_web_open(esp_arena *arena, const esp_web_config *config, const esp_monitor *monitor,
                        esp_web **out, esp_error *err) {
    ESP_TRY(check_config(config, err));
    if (config->record) ESP_TRY(esp_folder_make(config->record, err));
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_web){arena, config, monitor};
    esp_buf agent = {arena};
    esp_buf_text(&agent, ESP_ROBOTS_TOKEN "/" ESP_VERSION " ");
    if (config->contact && *config->contact) esp_buf_printf(&agent, "(%s) ", config->contact);
    esp_http_add_library(&agent);
    ESP_TRY(esp_buf_finish(&agent, &(*out)->user_agent, err));
    return esp_http_new(arena, monitor, &(*out)->http, err);
}

esp_status esp_web_base(esp_arena *arena, const char *url, esp_url *out, esp_error *err) {
    esp_str base = {url, strcspn(url, "?#")};
    ESP_NEED(url = esp_strdup(arena, base));
    ESP_TRY_AT(esp_url_parse(arena, url, NULL, out, err), err, "--backend-url");
    for (base = esp_cstr(out->url); esp_str_ends(base, ESP_STR("/"));) base.len--;
    ESP_NEED(out->url = esp_strdup(arena, base));
    return ESP_OK;
}

static esp_status escape_url(esp_arena *arena, const char *text, const char **out, esp_error *err) {
    esp_buf b = {arena};
    esp_str escaped;
    esp_http_escape(&b, text, ":/?#[]@!$&'()*+,;=%");
    ESP_TRY(esp_buf_finish(&b, &escaped, err));
    *out = escaped.ptr;
    return ESP_OK;
}

esp_status esp_web_locate(esp_arena *arena, const char *base, const char *relative, esp_url *out,
                          esp_error *err) {
    ESP_TRY(escape_url(arena, base, &base, err));
    if (relative) ESP_TRY(escape_url(arena, relative, &relative, err));
    const esp_status status = esp_url_parse(arena, base, relative, out, err);
    if (status == ESP_ERR_INPUT) return esp_fail(err, ESP_ERR_IO, "it is no http or https address");
    ESP_TRY(status);
    if (strlen(out->target) > MAX_URL) return esp_fail(err, ESP_ERR_IO, "its address is too long");
    char *origin = esp_strdup(arena, esp_cstr(out->origin));
    ESP_NEED(origin);
    for (char *c = origin; *c; c++) *c = esp_lower(*c);
    out->origin = origin;
    ESP_NEED(out->url = esp_format(arena, "%s%s", origin, out->target));
    return ESP_OK;
}

static const char *host_and_port(const esp_url *url) { return strstr(url->origin, "://") + 3; }

static bool is_listed(const esp_web *web, const esp_url *url) {
    const size_t len = strlen(url->host);
    for (size_t i = 0; i < web->config->allow_host.len; i++) {
        const char *listed = web->config->allow_host.items[i];
        if (esp_caseless_same(listed, url->host) || esp_caseless_same(listed, host_and_port(url)))
            return true;
        if (*url->host == '[' &&
            esp_caseless_equal(esp_cstr(listed), (esp_str){url->host + 1, len - 2}))
            return true;
    }
    return false;
}

static esp_status refuse(const esp_url *url, const char *kind, esp_error *err) {
    return esp_fail(err, ESP_ERR_IO,
                    "the address of %s is %s; to read its pages, give --web.allow-host %s",
                    url->host, kind, host_and_port(url));
}

/* A proxy looks the name up and connects, so the address rule cannot see where it goes. */
static esp_status choose_route(const esp_web *web, const esp_url *url, esp_http_request *request,
                               esp_error *err) {
    const char *proxy = web->config->proxy == ESP_PROXY_BYPASS ? NULL : esp_http_proxy(url);
    request->proxy = proxy;
    request->refuses = proxy ? NULL : esp_address_refusal;
    if (!proxy) return ESP_OK;
    const char *kind = esp_host_refusal(url->host);
    if (kind) return refuse(url, kind, err);
    if (web->config->proxy == ESP_PROXY_TRUST) return ESP_OK;
    return esp_fail(err, ESP_ERR_INPUT,
                    "a proxy variable is set, so the address of %s cannot be checked; give "
                    "--web.proxy trust if the proxy keeps requests out of your network, or "
                    "--web.proxy bypass to connect directly",
                    url->host);
}

static esp_status visits_of(esp_web *web, esp_arena *scratch, const esp_url *url, visits **out,
                            esp_error *err) {
    const esp_str host = {host_and_port(url), strlen(url->host)};
    char *name = esp_strdup(scratch, host);
    ESP_NEED(name);
    for (char *c = name; *c; c++) *c = esp_lower(*c);
    int32_t index;
    ESP_RESERVE(web->arena, web->visits, web->visits.len + 1);
    ESP_TRY(esp_set_add(&web->hosts, web->arena, esp_cstr(name), &index, err));
    if ((size_t)index == web->visits.len)
        web->visits.items[web->visits.len++] = (visits){-INFINITY, -INFINITY};
    *out = &web->visits.items[index];
    return ESP_OK;
}

static esp_status wait_for_turn(const esp_web *web, const esp_web_request *request,
                                const visits *host, esp_error *err) {
    const double busy = host->busy_until - esp_now();
    if (busy > (request->is_api ? API_PATIENCE : web->config->timeout))
        return esp_fail(err, ESP_ERR_IO, "%s asks for no requests for %.0f seconds; try again then",
                        request->url.host, ceil(busy));
    if (busy > 5) esp_note(web->monitor, "%s is busy; waiting %.0f s", request->url.host, busy);
    const bool is_own = request->is_api && esp_host_is_loopback(request->url.host);
    const double pause = is_own ? 0 : host->last_reply + web->config->pause - esp_now();
    return esp_pause(web->monitor, fmax(busy, pause), err);
}

/* MediaWiki says so with status 200. */
static bool is_busy_wiki(const esp_http_response *response) {
    static const char *const codes[] = {"ratelimited", "maxlag", "cirrussearch-too-busy-error"};
    const char *given = esp_http_header(response, "MediaWiki-API-Error");
    for (size_t i = 0; given && i < ESP_COUNT(codes); i++)
        if (strstr(given, codes[i])) return true;
    return false;
}

static esp_status send_request(esp_web *web, esp_arena *arena, const esp_web_request *request,
                               esp_web_reply *out, esp_error *err) {
    const double timeout = web->config->timeout;
    esp_http_request http = {.url = request->url.url,
                             .timeout = timeout,
                             .deadline = timeout,
                             .user_agent = web->user_agent.ptr,
                             .decompresses = true,
                             .cut_at = request->limit,
                             .wants_body = request->wants_body};
    if (!request->is_api && !is_listed(web, &request->url))
        ESP_TRY(choose_route(web, &request->url, &http, err));
    visits *host;
    ESP_TRY(visits_of(web, arena, &request->url, &host, err));
    for (int attempt = 1;; attempt++) {
        ESP_TRY(wait_for_turn(web, request, host, err));
        esp_http_response response;
        const esp_status status = esp_http_send(web->http, &http, arena, &response, err);
        if (response.refusal) return refuse(&request->url, response.refusal, err);
        host->last_reply = esp_now();
        ESP_TRY(status);
        if (response.is_transient || (request->is_api && is_busy_wiki(&response))) {
            host->busy_until = esp_now() + esp_fetch_pause(&response, attempt, NULL);
            if (request->is_api && attempt < MAX_ATTEMPTS) continue;
        }
        *out = (esp_web_reply){response.code,
                               NULL,
                               esp_http_header(&response, "Content-Type"),
                               esp_http_header(&response, "Location"),
                               response.body,
                               response.is_cut};
        /* As a recording will have it, since JSON cannot hold stray bytes. */
        if (out->location) ESP_TRY(escape_url(arena, out->location, &out->location, err));
        return ESP_OK;
    }
}

/* Whether asking again would only risk an answer that differs from the recorded one. */
static bool is_settled(const esp_web_reply *reply, size_t limit) {
    const bool is_short = reply->is_cut && reply->body.len && reply->body.len < limit;
    return !is_short && ((reply->code >= 200 && reply->code < 400) || reply->code == 404);
}

static esp_status exchange(esp_web *web, esp_arena *arena, const esp_web_request *request,
                           esp_web_reply *out, esp_error *err) {
    const char *record = web->config->record, *replay = web->config->replay;
    /* Without the password that the user's address may hold. */
    const char *key = esp_format(arena, "%s%s", request->url.origin, request->url.target);
    ESP_NEED(key);
    ESP_TRY(esp_check_stop(web->monitor, err));
    *out = (esp_web_reply){0};
    if (record || replay)
        ESP_TRY(esp_recording_get(arena, record ? record : replay, key, out, err));
    if (replay && !out->is_stored)
        return esp_fail(err, ESP_ERR_INPUT,
                        "%s holds no reply to %.200s; add it with --web.record in place of "
                        "--web.replay",
                        replay, key);
    const bool is_good = is_settled(out, request->limit);
    if (!replay && (!is_good || request->is_fresh)) {
        esp_web_reply fresh = {0};
        const esp_status status = send_request(web, arena, request, &fresh, err);
        if (status != ESP_ERR_IO) ESP_TRY(status);
        if (status) ESP_NEED(fresh.failure = esp_strdup(arena, esp_cstr(err->message)));
        /* A failure never replaces a good reply, and the run sees what its replay will. */
        if (!is_good || is_settled(&fresh, request->limit)) *out = fresh;
        if (record && !out->is_stored) ESP_TRY(esp_recording_put(arena, record, key, out, err));
    }
    if (out->failure) return esp_fail(err, ESP_ERR_IO, "%s", out->failure);
    out->is_cut |= out->body.len > request->limit;
    out->body.len = ESP_MIN(out->body.len, request->limit);
    return ESP_OK;
}

esp_status esp_web_get(esp_web *web, esp_arena *arena, esp_web_request request, esp_web_reply *out,
                       esp_error *err) {
    for (int redirects = 0;; redirects++) {
        if (request.check) ESP_TRY(request.check(request.context, arena, &request.url, err));
        ESP_TRY(exchange(web, arena, &request, out, err));
        if (out->code / 100 != 3 || !out->location) return ESP_OK;
        const esp_url from = request.url;
        if (redirects == MAX_REDIRECTS)
            return esp_fail(err, ESP_ERR_IO, "%s redirects more than %d times", from.origin,
                            MAX_REDIRECTS);
        if (request.is_api) /* which keeps the user's password, if the address is relative */
            ESP_TRY(esp_url_parse(arena, from.url, out->location, &request.url, err));
        else
            ESP_TRY(esp_web_locate(arena, from.url, out->location, &request.url, err));
        request.is_api &= esp_caseless_same(from.host, request.url.host);
    }
}

esp_status esp_web_call(esp_web *web, esp_arena *arena, const char *url, esp_web_judge *judge,
                        json_object **out, esp_error *err) {
    esp_web_request request = {.limit = MAX_API_REPLY, .is_api = true};
    ESP_TRY(esp_url_parse(arena, url, NULL, &request.url, err));
    for (;; request.is_fresh = true) {
        esp_web_reply reply;
        ESP_TRY(esp_web_get(web, arena, request, &reply, err));
        if (reply.is_cut)
            return esp_fail(err, ESP_ERR_IO, "%s sent over 32 MiB in one reply",
                            request.url.origin);
        esp_buf valid = {arena};
        esp_buf_add_lossy(&valid, reply.body);
        ESP_TRY(esp_buf_finish(&valid, &reply.body, err));
        esp_status status = esp_json_parse(arena, reply.body, out, err);
        if (status == ESP_ERR_MEMORY) return status;
        status = judge(request.url.origin, reply.code, status ? NULL : *out, err);
        /* An API reports errors with status 200 too, and a recorded one may have passed. */
        if (!status || !reply.is_stored || !web->config->record || request.is_fresh) return status;
    }
}

json_object *esp_web_item(const json_object *array, size_t index) {
    return index < esp_json_len(array) ? json_object_array_get_idx(array, index) : NULL;
}

esp_status esp_web_text(esp_arena *arena, const json_object *object, const char *key, esp_str *out,
                        esp_error *err) {
    esp_buf b = {arena};
    esp_buf_add_lossy(&b, esp_json_str(esp_json_get(object, key)));
    return esp_buf_finish(&b, out, err);
}
