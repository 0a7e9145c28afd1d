#include "serve/gate.h"

#include "base/wait.h"

#define LOOK_SECONDS 0.1 /* between looks at whether a waiting client is still there */

typedef struct pass {
    esp_gate *gate;
    size_t replies, replica;
    pthread_cond_t admitted;
    struct pass *next;
} pass;

struct esp_gate {
    size_t replicas, places, queue;
    pthread_mutex_t lock; /* guards the rest */
    size_t *taken;
    pass *first;
    size_t waiting;
};

esp_status esp_gate_new(esp_arena *arena, size_t replicas, size_t places, size_t queue,
                        esp_gate **out, esp_error *err) {
    ESP_ALLOC(arena, *out, 1);
    **out = (esp_gate){replicas, places, queue, PTHREAD_MUTEX_INITIALIZER};
    ESP_ALLOC(arena, (*out)->taken, replicas);
    return ESP_OK;
}

size_t esp_gate_places(const esp_gate *g) { return g->places; }

/* With the lock held. */
static void admit(esp_gate *g) {
    for (; g->first; g->first = g->first->next, g->waiting--) {
        size_t idlest = 0;
        for (size_t i = 1; i < g->replicas; i++)
            if (g->taken[i] < g->taken[idlest]) idlest = i;
        if (g->taken[idlest] + g->first->replies > g->places) return;
        g->taken[g->first->replica = idlest] += g->first->replies;
        pthread_cond_signal(&g->first->admitted);
    }
}

/* The link that points to a waiting pass; for NULL, the end of the queue. */
static pass **link_to(esp_gate *g, const pass *p) {
    pass **link = &g->first;
    while (*link != p) link = &(*link)->next;
    return link;
}

static void give_back(void *object) {
    pass *p = object;
    pthread_mutex_lock(&p->gate->lock);
    if (p->replica != ESP_NOT_FOUND) p->gate->taken[p->replica] -= p->replies;
    admit(p->gate);
    pthread_mutex_unlock(&p->gate->lock);
    pthread_cond_destroy(&p->admitted);
}

esp_status esp_gate_enter(esp_gate *g, const esp_call *call, size_t replies, esp_arena *lease,
                          size_t *replica, esp_error *err) {
    pass *p;
    ESP_ALLOC(lease, p, 1);
    *p = (pass){g, replies, ESP_NOT_FOUND, PTHREAD_COND_INITIALIZER};
    ESP_TRY(esp_arena_defer(lease, give_back, p, err));
    pthread_mutex_lock(&g->lock);
    *link_to(g, NULL) = p;
    g->waiting++;
    admit(g);
    const bool may_wait = g->waiting <= g->queue;
    while (p->replica == ESP_NOT_FOUND && may_wait && !esp_call_is_abandoned(call))
        esp_wait(&p->admitted, &g->lock, LOOK_SECONDS);
    if ((*replica = p->replica) == ESP_NOT_FOUND) {
        *link_to(g, p) = p->next;
        g->waiting--;
    }
    pthread_mutex_unlock(&g->lock);
    return ESP_OK;
}

esp_crowd esp_gate_load(esp_gate *g) {
    pthread_mutex_lock(&g->lock);
    esp_crowd load = {.waiting = g->waiting};
    for (size_t i = 0; i < g->replicas; i++) load.replies += g->taken[i];
    pthread_mutex_unlock(&g->lock);
    return load;
}
