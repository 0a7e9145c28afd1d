/* The queue of commands, its staging memory, and the graphs that stand in for it. */
#include "compute/cuda/gpu.cuh"

#include <stdlib.h>

namespace esp {

enum {
    /* An idle GPU gets a short list at once, and longer ones are written while it works. */
    FIRST_LIST = 48,
    GROWTH = 3,
    LONGEST_LIST = 1024,
    SHORTEST_GRAPH = 8,
    /* Before a list is worth the time that its graph takes to make, or also worth another's place.
     */
    SIGHTINGS = 3,
    SIGHTINGS_TO_EVICT = 32,
    FIRST_CHUNK = 1 << 20,
};

struct command {
    void (*issue)(gpu *, char *);
    size_t bytes; /* that follow */
};

/* Pinned memory and its twin on the device. Chunks never move, and each is twice the one before. */
struct chunk {
    char *host, *device;
    size_t used, sent;
};

struct staged {
    const void *source, *copy, *device;
    size_t bytes;
};

struct graph {
    cudaGraphExec_t executable;
    uint64_t hash, last_use;
    buffer commands;
};

struct queue {
    buffer list;
    size_t used, count, limit;
    chunk chunks[16];
    staged recent[64]; /* every layer passes the same arrays */
    size_t staged_count;
    struct {
        uint64_t hash;
        int times;
    } seen[4096];
    graph graphs[1024];
    uint64_t clock;
    bool cannot_capture;
};

namespace {

void forget(graph *old) {
    if (old->executable) cudaGraphExecDestroy(old->executable);
    free(old->commands.data);
    *old = {};
}

void close_queue(void *object) {
    const gpu *g = static_cast<gpu *>(object);
    cudaStreamSynchronize(g->stream);
    for (graph &each : g->queue->graphs) forget(&each);
    for (const chunk &c : g->queue->chunks) {
        if (c.host) cudaFreeHost(c.host);
        cudaFree(c.device);
    }
    free(g->queue->list.data);
}

void issue_all(gpu *g) {
    char *at = g->queue->list.data;
    for (size_t i = 0; i < g->queue->count && !g->status; i++) {
        const auto *c = static_cast<command *>(next_slot(at, sizeof(command)));
        c->issue(g, static_cast<char *>(next_slot(at, c->bytes)));
    }
}

uint64_t hash_list(const queue *q) {
    uint64_t hash = q->used;
    for (size_t at = 0; at < q->used; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, q->list.data + at, sizeof word);
        hash = (hash ^ word) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 29;
    }
    return hash;
}

/* Graphs only save time, so a failure here is none of the run's. */
bool capture(gpu *g, graph *out) {
    cudaGraph_t captured = nullptr;
    if (succeeds(g, cudaStreamBeginCapture(g->stream, cudaStreamCaptureModeRelaxed))) {
        issue_all(g);
        succeeds(g, cudaStreamEndCapture(g->stream, &captured));
    }
    if (!g->status) succeeds(g, cudaGraphInstantiateWithFlags(&out->executable, captured, 0));
    if (captured) cudaGraphDestroy(captured);
    g->queue->cannot_capture = g->status != ESP_OK;
    g->status = ESP_OK;
    return !g->queue->cannot_capture;
}

/* NULL while the list is better issued as it is. */
graph *graph_of_list(gpu *g) {
    queue *q = g->queue;
    if (q->count < SHORTEST_GRAPH || q->cannot_capture) return nullptr;
    const uint64_t hash = hash_list(q);
    graph *oldest = q->graphs;
    for (graph &each : q->graphs) {
        if (each.hash == hash && each.commands.bytes == q->used &&
            !memcmp(each.commands.data, q->list.data, q->used))
            return &each;
        if (each.last_use < oldest->last_use) oldest = &each;
    }
    auto &seen = q->seen[hash % ESP_COUNT(q->seen)];
    seen = {hash, seen.hash == hash ? seen.times + 1 : 1};
    if (seen.times < (oldest->executable ? SIGHTINGS_TO_EVICT : SIGHTINGS)) return nullptr;
    seen.times = 0;
    forget(oldest);
    char *commands = static_cast<char *>(malloc(q->used));
    if (!commands || !capture(g, oldest)) {
        free(commands);
        *oldest = {};
        return nullptr;
    }
    oldest->hash = hash;
    oldest->commands = {static_cast<char *>(memcpy(commands, q->list.data, q->used)), q->used};
    return oldest;
}

void provide(gpu *g, chunk *c, size_t bytes) {
    void *device, *host;
    if (!succeeds(g, cudaSetDevice(g->ordinal)) || !succeeds(g, cudaMalloc(&device, bytes))) return;
    if (succeeds(g, cudaMallocHost(&host, bytes)))
        *c = {static_cast<char *>(host), static_cast<char *>(device)};
    else
        cudaFree(device);
}

} // namespace

esp_status open_queue(esp_arena *arena, gpu *g, esp_error *err) {
    ESP_ALLOC(arena, g->queue, 1);
    g->queue->limit = FIRST_LIST;
    return esp_arena_defer(arena, close_queue, g, err);
}

char *enqueue(gpu *g, void (*issue)(gpu *, char *), size_t bytes) {
    queue *q = g->queue;
    if (q->count == q->limit) {
        submit(g);
        q->limit = ESP_MIN(GROWTH * q->limit, size_t{LONGEST_LIST});
    }
    if (g->status) return nullptr;
    const size_t size = sizeof(command) + slot_bytes(bytes);
    if (q->used + size > q->list.bytes) {
        void *grown = realloc(q->list.data, 2 * (q->used + size));
        if (!grown) {
            fail(g, ESP_ERR_MEMORY, "out of memory on the host; close other programs");
            return nullptr;
        }
        q->list = {static_cast<char *>(grown), 2 * (q->used + size)};
    }
    auto *c = static_cast<command *>(memset(q->list.data + q->used, 0, size));
    *c = {issue, bytes};
    q->used += size;
    q->count++;
    return reinterpret_cast<char *>(c + 1);
}

const void *stage_bytes(gpu *g, const void *items, size_t bytes) {
    queue *q = g->queue;
    if (!items || !bytes || g->status) return nullptr;
    for (size_t i = 0; i < ESP_MIN(q->staged_count, ESP_COUNT(q->recent)); i++) {
        const staged &s = q->recent[i];
        if (s.source == items && s.bytes == bytes && !memcmp(s.copy, items, bytes)) return s.device;
    }
    /* An array that grows a little leaves the later ones where a graph expects them. */
    size_t room = 256, capacity = FIRST_CHUNK;
    while (room < bytes) room *= 2;
    for (chunk &c : q->chunks) {
        if (c.used + room > capacity) {
            capacity *= 2;
            continue;
        }
        if (!c.host) provide(g, &c, capacity);
        if (!c.host) return nullptr;
        staged &s = q->recent[q->staged_count++ % ESP_COUNT(q->recent)];
        s = {items, memcpy(c.host + c.used, items, bytes), c.device + c.used, bytes};
        c.used += room;
        return s.device;
    }
    succeeds(g, cudaErrorMemoryAllocation);
    return nullptr;
}

bool submit(gpu *g) {
    queue *q = g->queue;
    succeeds(g, cudaSetDevice(g->ordinal)); /* that is a setting of the calling thread */
    for (chunk &c : q->chunks) {
        if (c.used > c.sent && !g->status)
            succeeds(g, cudaMemcpyAsync(c.device + c.sent, c.host + c.sent, c.used - c.sent,
                                        cudaMemcpyHostToDevice, g->stream));
        c.sent = c.used;
    }
    if (graph *known = g->status ? nullptr : graph_of_list(g)) {
        known->last_use = ++q->clock;
        g->replays += succeeds(g, cudaGraphLaunch(known->executable, g->stream));
    } else {
        issue_all(g);
    }
    q->used = q->count = 0;
    return !g->status;
}

bool drain(gpu *g) {
    submit(g);
    g->queue->limit = FIRST_LIST;
    succeeds(g, cudaStreamSynchronize(g->stream));
    return !g->status;
}

bool settle(gpu *g) {
    drain(g);
    for (chunk &c : g->queue->chunks) c.used = c.sent = 0;
    g->queue->staged_count = 0;
    return !g->status;
}

bool transfer(gpu *g, void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    if (submit(g) && bytes) succeeds(g, cudaMemcpyAsync(to, from, bytes, kind, g->stream));
    return drain(g);
}

} // namespace esp
