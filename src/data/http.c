#include "data/http.h"

#include "data/http_start.h"

#include <curl/curl.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { MAX_BODY = 64 << 20, MAX_HEADER_BYTES = 1 << 20 };
enum { TICK_MS = 100 }; /* between looks at the stop flag */

struct esp_http {
    CURLM *multi; /* holds the open connections */
    const esp_monitor *monitor;
};

/* One request in flight. */
typedef struct {
    const esp_http_request *request;
    esp_http_response *response;
    esp_arena *arena;
    CURL *easy;
    struct curl_slist *headers;
    const char *origin;
    esp_buf body;
    const char *refusal;
    size_t header_bytes;
    double last_heard;
    esp_status status; /* of the callbacks */
    esp_error *err;
    char detail[CURL_ERROR_SIZE];
} transfer;

static void release_multi(void *multi) { curl_multi_cleanup(multi); }

esp_status esp_http_new(esp_arena *arena, const esp_monitor *monitor, esp_http **out,
                        esp_error *err) {
    ESP_NEED(esp_http_start());
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_http){curl_multi_init(), monitor};
    ESP_NEED((*out)->multi);
    return esp_arena_defer(arena, release_multi, (*out)->multi, err);
}

static esp_status url_part(esp_arena *arena, CURLU *url, CURLUPart part, unsigned flags,
                           const char **out, esp_error *err) {
    char *text = NULL;
    *out = curl_url_get(url, part, &text, flags) ? NULL : esp_strdup(arena, esp_cstr(text));
    curl_free(text);
    ESP_NEED(*out);
    return ESP_OK;
}

static esp_status read_address(esp_arena *arena, CURLU *url, const char *base, const char *relative,
                               esp_url *out, esp_error *err) {
    const char *scheme = "", *port, *path, *query = NULL;
    errno = 0; /* libcurl may take a failed allocation for a bad address */
    CURLUcode code = curl_url_set(url, CURLUPART_URL, base, 0);
    if (!code && relative) code = curl_url_set(url, CURLUPART_URL, relative, 0);
    ESP_NEED(code != CURLUE_OUT_OF_MEMORY && !(code && errno == ENOMEM));
    if (!code) ESP_TRY(url_part(arena, url, CURLUPART_SCHEME, 0, &scheme, err));
    if (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0)
        return relative ? esp_fail(err, ESP_ERR_IO, "the server redirects to no HTTP address")
                        : esp_fail(err, ESP_ERR_INPUT,
                                   "the server's address is no URL; write it as https://HOST/PATH");
    ESP_TRY(url_part(arena, url, CURLUPART_HOST, 0, &out->host, err));
    ESP_TRY(url_part(arena, url, CURLUPART_PORT, CURLU_DEFAULT_PORT, &port, err));
    ESP_NEED(out->origin = esp_format(arena, "%s://%s:%s", scheme, out->host, port));
    ESP_TRY(url_part(arena, url, CURLUPART_URL, 0, &out->url, err));
    ESP_TRY(url_part(arena, url, CURLUPART_PATH, 0, &path, err));
    if (strcspn(out->url, "?") < strcspn(out->url, "#")) query = strchr(out->url, '?');
    ESP_NEED(out->target = esp_format(arena, "%s%.*s", path, query ? (int)strcspn(query, "#") : 0,
                                      query ? query : ""));
    return ESP_OK;
}

esp_status esp_url_parse(esp_arena *arena, const char *base, const char *relative, esp_url *out,
                         esp_error *err) {
    CURLU *url = curl_url();
    ESP_NEED(url);
    esp_status status = read_address(arena, url, base, relative, out, err);
    curl_url_cleanup(url);
    return status;
}

const char *esp_http_proxy(const esp_url *url) {
    /* libcurl's own order. It ignores HTTP_PROXY, which a CGI request could set. */
    const bool is_secure = esp_str_starts(esp_cstr(url->origin), ESP_STR("https:"));
    const char *proxy = esp_variable(is_secure ? "https_proxy" : "http_proxy");
    if (!proxy && is_secure) proxy = esp_variable("HTTPS_PROXY");
    if (!proxy) proxy = esp_variable("all_proxy");
    return proxy ? proxy : esp_variable("ALL_PROXY");
}

void esp_http_add_library(esp_buf *out) {
    esp_buf_printf(out, "libcurl/%s", curl_version_info(CURLVERSION_NOW)->version);
}

static esp_status take_header(transfer *t, esp_str line, esp_error *err) {
    t->header_bytes += line.len;
    if (t->header_bytes > MAX_HEADER_BYTES)
        return esp_fail(err, ESP_ERR_IO, "%s sent over 1 MiB of headers", t->origin);
    if (esp_str_starts(line, ESP_STR("HTTP/"))) { /* what came before was an interim reply */
        long code = 0;
        curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &code);
        t->response->code = (int)code;
        t->response->fields.len = 0;
        return ESP_OK;
    }
    size_t colon = esp_str_find(line, ESP_STR(":"), 0);
    if (colon == ESP_NOT_FOUND) return ESP_OK;
    esp_http_field field = {esp_strdup(t->arena, esp_str_slice(line, 0, colon)),
                            esp_strdup(t->arena, esp_str_trim(esp_str_from(line, colon + 1)))};
    ESP_NEED(field.name && field.value);
    ESP_PUSH(t->arena, t->response->fields, field);
    return ESP_OK;
}

static esp_status take_body(transfer *t, esp_str bytes, esp_error *err) {
    if (t->request->receive && t->response->code / 100 == 2)
        return t->request->receive(t->request->context, t->response, bytes, err);
    size_t room = t->request->cut_at ? t->request->cut_at - t->body.len : SIZE_MAX;
    if (t->request->wants_body && !t->request->wants_body(t->response)) room = 0;
    t->response->is_cut |= bytes.len > room;
    bytes.len = ESP_MIN(bytes.len, room);
    if (!t->request->cut_at && t->body.len + bytes.len > MAX_BODY)
        return esp_fail(err, ESP_ERR_IO, "%s went over the limit of 64 MiB for a reply", t->origin);
    esp_buf_add(&t->body, bytes);
    ESP_NEED(!t->body.failed);
    return ESP_OK;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *object) {
    transfer *t = object;
    t->status = take_header(t, (esp_str){bytes, size * count}, t->err);
    t->last_heard = esp_now();
    return t->status ? 0 : size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *object) {
    transfer *t = object;
    t->status = take_body(t, (esp_str){bytes, size * count}, t->err);
    t->last_heard = esp_now();
    return t->status || t->response->is_cut ? 0 : size * count;
}

static curl_socket_t on_socket(void *object, curlsocktype purpose, struct curl_sockaddr *to) {
    (void)purpose;
    transfer *t = object;
    const char *refusal = t->request->refuses(&to->addr);
    if (!refusal) return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    t->refusal = refusal;
    return CURL_SOCKET_BAD; /* libcurl goes on to the host's next address */
}

static esp_status add_header(transfer *t, const char *line, esp_error *err) {
    struct curl_slist *longer = line ? curl_slist_append(t->headers, line) : NULL;
    ESP_NEED(longer);
    t->headers = longer;
    return ESP_OK;
}

static esp_status add_headers(transfer *t, esp_error *err) {
    const char *token = t->request->token;
    for (const char *c = token; c && *c; c++)
        if (*c <= ' ' || *c > '~')
            return esp_fail(err, ESP_ERR_INPUT,
                            "the access token holds a space or an odd character; copy it again");
    if (token) ESP_TRY(add_header(t, esp_format(t->arena, "Authorization: Bearer %s", token), err));
    for (const char *const *line = t->request->headers; line && *line; line++)
        ESP_TRY(add_header(t, *line, err));
    return add_header(t, "Expect:", err); /* or libcurl pauses before sending a large body */
}

static esp_status configure_route(transfer *t, esp_error *err) {
    const char *proxy = t->request->refuses ? "" : t->request->proxy;
    if (proxy) ESP_NEED(!curl_easy_setopt(t->easy, CURLOPT_PROXY, proxy));
    if (proxy) ESP_NEED(!curl_easy_setopt(t->easy, CURLOPT_NOPROXY, ""));
    if (!t->request->refuses) return ESP_OK;
    curl_easy_setopt(t->easy, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(t->easy, CURLOPT_OPENSOCKETDATA, t);
    curl_easy_setopt(t->easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(t->easy, CURLOPT_FORBID_REUSE, 1L);
    return ESP_OK;
}

static esp_status configure(transfer *t, esp_error *err) {
    const esp_http_request *request = t->request;
    CURL *easy = t->easy;
    ESP_TRY(add_headers(t, err));
    ESP_NEED(!curl_easy_setopt(easy, CURLOPT_URL, request->url));
    ESP_TRY(configure_route(t, err));
    const char *agent = request->user_agent ? request->user_agent : "espalier/" ESP_VERSION;
    ESP_NEED(!curl_easy_setopt(easy, CURLOPT_USERAGENT, agent));
    if (request->decompresses) ESP_NEED(!curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, ""));
    const char *bundle = esp_variable("CURL_CA_BUNDLE"), *folder = esp_variable("SSL_CERT_DIR");
    if (!bundle) bundle = esp_variable("SSL_CERT_FILE");
    if (bundle) ESP_NEED(curl_easy_setopt(easy, CURLOPT_CAINFO, bundle) != CURLE_OUT_OF_MEMORY);
    if (folder) ESP_NEED(curl_easy_setopt(easy, CURLOPT_CAPATH, folder) != CURLE_OUT_OF_MEMORY);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, t->headers);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, lround(1000 * request->connect_timeout));
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, t->detail);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, t);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* never wait for a stuck name look-up */
#endif
    if (request->method == ESP_HTTP_HEAD) curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    if (request->method == ESP_HTTP_POST) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body.len ? request->body.ptr : "");
    }
    return ESP_OK;
}

static esp_status fail_transfer(const transfer *t, CURLcode code, esp_error *err) {
    if (code == CURLE_COULDNT_CONNECT && t->refusal) {
        t->response->refusal = t->refusal;
        return esp_fail(err, ESP_ERR_IO, "the address of %s is %s", t->origin, t->refusal);
    }
    const char *remedy = "check the network";
    switch (code) {
    case CURLE_OUT_OF_MEMORY: return esp_no_memory(err);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        remedy = "set CURL_CA_BUNDLE to the certificates to trust";
        break;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: remedy = "check the address, and the proxy variables"; break;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY: break;
    default: t->response->is_transient = true;
    }
    return esp_fail(err, ESP_ERR_IO, "the connection to %s failed (%s); %s", t->origin,
                    *t->detail ? t->detail : curl_easy_strerror(code), remedy);
}

static esp_status drive(const esp_http *http, transfer *t, esp_error *err) {
    for (const double began = t->last_heard = esp_now();;) {
        ESP_TRY(esp_check_stop(http->monitor, err));
        int running, queued;
        CURLMcode code = curl_multi_perform(http->multi, &running);
        ESP_TRY(t->status);
        if (t->response->is_cut) return ESP_OK;
        const CURLMsg *done = curl_multi_info_read(http->multi, &queued);
        if (done) return done->data.result ? fail_transfer(t, done->data.result, err) : ESP_OK;
        if (t->request->deadline > 0 && esp_now() - began > t->request->deadline) {
            t->response->is_transient = true;
            return esp_fail(
                err, ESP_ERR_IO,
                "%s did not answer within %g seconds; check the server, or allow more time",
                t->origin, t->request->deadline);
        }
        if (esp_now() - t->last_heard > t->request->timeout) {
            t->response->is_transient = true;
            return esp_fail(err, ESP_ERR_IO, "%s was silent for %g seconds; check the network",
                            t->origin, t->request->timeout);
        }
        if (!code) code = curl_multi_poll(http->multi, NULL, 0, TICK_MS, NULL);
        if (code) return esp_fail(err, ESP_ERR_IO, "libcurl failed: %s", curl_multi_strerror(code));
    }
}

static esp_status perform(const esp_http *http, transfer *t, esp_error *err) {
    ESP_NEED(t->easy);
    ESP_TRY(configure(t, err));
    ESP_NEED(!curl_multi_add_handle(http->multi, t->easy));
    esp_status status = drive(http, t, err);
    curl_multi_remove_handle(http->multi, t->easy);
    return status;
}

/* By the rule of OpenAI's client, which takes in that of the Hub's. */
static bool may_pass(const esp_http_response *response) {
    const int code = response->code;
    const esp_str advice = esp_cstr(esp_http_header(response, "x-should-retry"));
    if (code < 400 || esp_str_equal(advice, ESP_STR("false"))) return false;
    return code == 408 || code == 409 || code == 429 || code >= 500 ||
           esp_str_equal(advice, ESP_STR("true"));
}

esp_status esp_http_send(esp_http *http, const esp_http_request *request, esp_arena *arena,
                         esp_http_response *out, esp_error *err) {
    *out = (esp_http_response){0};
    esp_url target;
    ESP_TRY(esp_url_parse(arena, request->url, NULL, &target, err));
    transfer t = {request, out, arena, curl_easy_init()};
    t.origin = target.origin;
    t.body.arena = arena;
    t.err = err;
    esp_status status = perform(http, &t, err);
    curl_easy_cleanup(t.easy);
    curl_slist_free_all(t.headers);
    ESP_TRY(status);
    out->is_transient = may_pass(out);
    return esp_buf_finish(&t.body, &out->body, err);
}

const char *esp_http_header(const esp_http_response *response, const char *name) {
    for (size_t i = 0; i < response->fields.len; i++)
        if (esp_caseless_same(response->fields.items[i].name, name))
            return response->fields.items[i].value;
    return NULL;
}

void esp_http_escape(esp_buf *out, const char *text, const char *keep) {
    for (; *text; text++) {
        char c = *text;
        if (esp_is_alnum(c) || strchr("-._~", c) || strchr(keep, c))
            esp_buf_char(out, c);
        else
            esp_buf_printf(out, "%%%02X", (unsigned char)c);
    }
}
