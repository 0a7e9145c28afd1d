#include "serve/listener.h"

#include "base/json.h"
#include "data/address.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { IDLE_SECONDS = 60, MOST_CONNECTIONS = 8192, THREAD_STACK = 2 << 20, EVENT_BLOCK = 16384 };
/* A refused body is still read, or the client would see a reset and not the reason; up to this. */
#define MOST_DISCARDED ((size_t)256 << 20)
/* Large claims get only a part of the memory, so that they cannot shut ordinary requests out. */
#define ALL_CLAIMS ((size_t)1 << 30)
#define LARGE_CLAIMS ((size_t)768 << 20)
#define LARGE_CLAIM ((size_t)8 << 20)
#define WORTH_RETURNING ((size_t)32 << 20)

struct esp_listener {
    esp_listener_config config;
    int socket; /* the daemon's, once there is one */
    struct MHD_Daemon *daemon;
    const char *url;
    atomic_size_t claimed;
};

typedef struct {
    esp_call call;
    esp_listener *listener;
    struct MHD_Connection *connection;
    esp_buf body;
    size_t received, claimed, most_claimed;
    esp_str unsent; /* of the last events */
} exchange;

bool esp_call_is_abandoned(const esp_call *call) {
    return poll(&(struct pollfd){call->socket, POLLRDHUP}, 1, 0) > 0;
}

bool esp_call_claim(esp_call *call, size_t bytes) {
    exchange *x = (exchange *)call;
    bytes = ESP_MIN(bytes, LARGE_CLAIMS);
    const size_t limit = bytes > LARGE_CLAIM ? LARGE_CLAIMS : ALL_CLAIMS;
    size_t all = atomic_load(&x->listener->claimed);
    do {
        if (bytes > x->claimed && all - x->claimed + bytes > limit) return false;
    } while (!atomic_compare_exchange_weak(&x->listener->claimed, &all, all - x->claimed + bytes));
    x->claimed = bytes;
    x->most_claimed = ESP_MAX(x->most_claimed, bytes);
    return true;
}

void esp_put_refusal(esp_buf *out, unsigned status, const char *code, const char *message) {
    esp_put_open(out, NULL, '{');
    esp_put_open(out, "error", '{');
    esp_put_text(out, "message", message);
    esp_put_text(out, "type",
                 status >= 500   ? "server_error"
                 : status == 429 ? "rate_limit_error"
                                 : "invalid_request_error");
    const char *name = strstr(message, "message ") == message ? strchr(message, '"') : message;
    if (name && *name == '"')
        esp_put_str(out, "param", (esp_str){name + 1, strcspn(name + 1, "\"")});
    else
        esp_put_text(out, "param", NULL);
    esp_put_text(out, "code", code);
    esp_buf_text(out, "}}");
}

void esp_call_refuse(esp_call *call, unsigned status, const char *code, const char *message) {
    esp_buf b = {call->arena};
    esp_put_refusal(&b, status, code, message);
    call->status = status;
    call->json =
        b.failed ? ESP_STR("{\"error\":{\"message\":\"out of memory\"}}") : (esp_str){b.ptr, b.len};
    call->next_events = NULL;
}

static const char *header_of(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

static bool has_key(const exchange *x, const char *key) {
    const char *given = header_of(x, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!esp_caseless_starts(esp_cstr(given), ESP_STR("Bearer "))) return false;
    const esp_str token = esp_str_trim(esp_cstr(given + strlen("Bearer ")));
    return token.len == strlen(key) && !CRYPTO_memcmp(token.ptr, key, token.len);
}

/* With no key, a web page could reach us under a name that its owner points at this machine. */
static void check_caller(const esp_listener *l, exchange *x) {
    const char *host = header_of(x, MHD_HTTP_HEADER_HOST);
    if (l->config.key && strcmp(x->call.path, "/health") != 0 && !has_key(x, l->config.key))
        esp_call_refuse(&x->call, 401, "invalid_api_key",
                        "the key is missing or wrong; send the server's " ESP_KEY_VARIABLE
                        " as Authorization: Bearer KEY");
    else if (!l->config.key && host && !esp_host_is_loopback(host))
        esp_call_refuse(&x->call, 403, NULL,
                        "a server with no key answers only to localhost or its loopback address; "
                        "call it so, or start it with " ESP_KEY_VARIABLE " set");
}

static void check_size(exchange *x, size_t size) {
    if (size > ESP_MAX_REQUEST && !x->call.status)
        esp_call_refuse(&x->call, 413, NULL, "the request is over the limit of 16 MiB; send less");
}

static void claim(exchange *x, size_t bytes) {
    if (!x->call.status && !esp_call_claim(&x->call, bytes))
        esp_call_refuse(&x->call, 429, "rate_limit_exceeded", ESP_CROWDED);
}

/* Time that the model takes is not the client's idleness. */
static void time_client(const exchange *x, bool is_timed) {
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              is_timed ? (unsigned)IDLE_SECONDS : 0U);
}

static ssize_t read_events(void *object, uint64_t position, char *into, size_t room) {
    exchange *x = object;
    (void)position;
    if (!x->unsent.len) {
        time_client(x, false);
        x->unsent = x->call.next_events(x->call.state);
        time_client(x, true);
    }
    const size_t len = ESP_MIN(room, x->unsent.len);
    if (!len) return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(into, x->unsent.ptr, len);
    x->unsent = esp_str_from(x->unsent, len);
    return (ssize_t)len;
}

static enum MHD_Result respond(exchange *x) {
    const esp_call *c = &x->call;
    struct MHD_Response *r =
        c->next_events
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, EVENT_BLOCK, read_events, x, NULL)
            : MHD_create_response_from_buffer(c->json.len, (void *)c->json.ptr,
                                              MHD_RESPMEM_PERSISTENT);
    if (!r) return MHD_NO;
    MHD_add_response_header(r, MHD_HTTP_HEADER_CONTENT_TYPE,
                            c->next_events ? "text/event-stream" : "application/json");
    MHD_add_response_header(r, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    if (c->status == 429) MHD_add_response_header(r, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (c->allowed) MHD_add_response_header(r, MHD_HTTP_HEADER_ALLOW, c->allowed);
    if (c->status == 401) MHD_add_response_header(r, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    const enum MHD_Result result = MHD_queue_response(x->connection, c->status, r);
    MHD_destroy_response(r);
    return result;
}

static enum MHD_Result begin(esp_listener *l, struct MHD_Connection *connection, const char *path,
                             const char *method, void **state) {
    esp_arena *arena = esp_arena_new();
    exchange *x = arena ? esp_arena_alloc(arena, 1, sizeof *x) : NULL;
    if (!x) {
        esp_arena_free(arena);
        return MHD_NO;
    }
    *x = (exchange){{arena, method, path}, l, connection, {arena}};
    *state = x;
    x->call.socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const char *length = header_of(x, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const size_t size = length ? strtoull(length, NULL, 10) : 0;
    check_caller(l, x);
    check_size(x, size);
    claim(x, size);
    if (size && !x->call.status && (x->body.ptr = esp_arena_alloc(arena, size + 1, 1)))
        x->body.cap = size + 1;
    return size > MOST_DISCARDED ? respond(x) : MHD_YES;
}

/* Called for the headers, for each piece of the body, and once more. */
static enum MHD_Result receive(void *object, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *piece,
                               size_t *len, void **state) {
    esp_listener *l = object;
    exchange *x = *state;
    (void)version;
    if (!x) return begin(l, connection, path, method, state);
    if (*len) {
        check_size(x, x->received += *len);
        if (!x->call.status) esp_buf_add(&x->body, (esp_str){piece, *len});
        claim(x, esp_arena_bytes(x->call.arena)); /* it grows if no length was given */
        *len = 0;
        return x->received > MOST_DISCARDED || x->body.failed ? MHD_NO : MHD_YES;
    }
    if (!x->call.status) {
        x->call.body = x->body.len ? (esp_str){x->body.ptr, x->body.len} : ESP_STR("");
        time_client(x, false);
        l->config.handle(l->config.context, &x->call);
        time_client(x, true);
    }
    return respond(x);
}

static void finish(void *object, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why) {
    (void)object, (void)connection, (void)why;
    if (!*state) return;
    const exchange ended = *(exchange *)*state;
    *state = NULL;
    esp_arena_free(ended.call.arena);
#ifdef __GLIBC__
    /* Or each thread's heap would keep the most that it has ever held. */
    if (ended.most_claimed > WORTH_RETURNING) malloc_trim(0);
#endif
    atomic_fetch_sub(&ended.listener->claimed, ended.claimed);
}

static void close_listener(void *object) {
    const esp_listener *l = object;
    if (l->daemon)
        MHD_stop_daemon(l->daemon);
    else if (l->socket >= 0)
        close(l->socket);
}

static void free_addresses(void *list) { freeaddrinfo(list); }

static esp_status take_address(esp_arena *arena, esp_listener *l, const struct addrinfo *a,
                               esp_error *err) {
    char number[NI_MAXHOST], port[NI_MAXSERV];
    struct sockaddr_storage own;
    socklen_t own_len = sizeof own;
    ESP_NEED(
        !getnameinfo(a->ai_addr, a->ai_addrlen, number, sizeof number, NULL, 0, NI_NUMERICHOST));
    const char *host = a->ai_family == AF_INET6 ? esp_format(arena, "[%s]", number) : number;
    ESP_NEED(host);
    if (!l->config.key && !esp_host_is_loopback(host))
        return esp_fail(
            err, ESP_ERR_INPUT,
            "other machines may reach %s, so the server needs a key; put one in $" ESP_KEY_VARIABLE
            ", or leave out --host",
            host);
    l->socket = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (l->socket < 0 || setsockopt(l->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(l->socket, a->ai_addr, a->ai_addrlen) || listen(l->socket, SOMAXCONN) ||
        getsockname(l->socket, (struct sockaddr *)&own, &own_len))
        return esp_fail(err, ESP_ERR_IO,
                        "cannot listen on %s:%d: %s; choose another --port or --host", host,
                        l->config.port, strerror(errno));
    ESP_NEED(
        !getnameinfo((struct sockaddr *)&own, own_len, NULL, 0, port, sizeof port, NI_NUMERICSERV));
    ESP_NEED(l->url = esp_format(arena, "http://%s:%s", host, port));
    return ESP_OK;
}

esp_status esp_listener_open(esp_arena *arena, esp_listener_config config, esp_listener **out,
                             esp_error *err) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const char *port = esp_format(arena, "%d", config.port);
    struct addrinfo *found;
    ESP_NEED(port);
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_listener){config, -1};
    ESP_TRY(esp_arena_defer(arena, close_listener, *out, err));
    const int code = getaddrinfo(config.host, port, &hints, &found);
    if (code)
        return esp_fail(err, ESP_ERR_INPUT, "--host %.100s: %s; give an address of this machine",
                        config.host, gai_strerror(code));
    ESP_TRY(esp_arena_defer(arena, free_addresses, found, err));
    return take_address(arena, *out, found, err);
}

esp_status esp_listener_start(esp_listener *l, esp_error *err) {
    const unsigned flags =
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, l->socket},
        {MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS},
        {MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)finish},
        {MHD_OPTION_END},
    };
    l->daemon = MHD_start_daemon(flags, 0, NULL, NULL, receive, l, MHD_OPTION_ARRAY, options,
                                 MHD_OPTION_END);
    if (l->daemon) return ESP_OK;
    return esp_fail(err, ESP_ERR_IO, "cannot start the server at %s; raise the limits of ulimit",
                    l->url);
}

const char *esp_listener_url(const esp_listener *l) { return l->url; }
