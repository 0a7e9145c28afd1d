/* An environment: the game of examples/lift.py. */
#include "lift.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FLOORS = 9, TRIPS = FLOORS * (FLOORS - 1) };

typedef struct {
    int floor, wanted;
    char observation[32], goal[32];
} lift;

/* The number of a split's trip, or TRIPS and more past its last. Of every five trips, one is for
 * the test, one for validation and three for training. */
static int64_t trip_of(const char *split, int64_t index) {
    if (!strcmp(split, "train")) return index / 3 * 5 + 2 + index % 3;
    return index * 5 + !strcmp(split, "dev");
}

static int64_t count(void *context, const char *split) {
    (void)context;
    int64_t tasks = 0;
    while (trip_of(split, tasks) < TRIPS) tasks++;
    return tasks;
}

static const char *look(lift *l) {
    snprintf(l->observation, sizeof l->observation, "At floor %d.", l->floor);
    return l->observation;
}

static esp_status begin(void *context, const esp_own_task *task, void **episode,
                        esp_own_opening *out, esp_error *err) {
    (void)context;
    lift *l = *episode = malloc(sizeof *l);
    if (!l) {
        snprintf(err->message, sizeof err->message, "out of memory");
        return ESP_ERR_MEMORY;
    }
    const int trip = (int)trip_of(task->split, task->index);
    l->floor = 1 + trip / (FLOORS - 1);
    l->wanted = 1 + trip % (FLOORS - 1);
    l->wanted += l->wanted >= l->floor;
    snprintf(l->goal, sizeof l->goal, "Open at floor %d.", l->wanted);
    out->observation = look(l);
    out->goal = l->goal;
    out->instructions = "You drive a lift. Answer up, down or open.";
    return ESP_OK;
}

static esp_status step(void *episode, esp_str action, esp_own_step *out, esp_error *err) {
    (void)err;
    lift *l = episode;
    if (!strcmp(action.ptr, "up")) {
        l->floor += l->floor < FLOORS;
    } else if (!strcmp(action.ptr, "down")) {
        l->floor -= l->floor > 1;
    } else if (!strcmp(action.ptr, "open")) {
        out->done = true;
        out->success = l->floor == l->wanted;
        out->reward = out->success;
    } else {
        out->rejected = true;
    }
    out->observation = out->done ? "The doors open." : look(l);
    return ESP_OK;
}

static const char *const *actions(void *episode) {
    (void)episode;
    static const char *const all[] = {"up", "down", "open", NULL};
    return all;
}

static const char *expert(void *episode) {
    const lift *l = episode;
    return l->floor == l->wanted ? "open" : l->floor < l->wanted ? "up" : "down";
}

const esp_own_env lift_env = {
    .size = sizeof(esp_own_env),
    .name = "lift",
    .begin = begin,
    .step = step,
    .end = free,
    .count = count,
    .actions = actions,
    .expert = expert,
};
