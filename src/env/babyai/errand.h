/* What the expert should do next, worked out from the whole grid: the mission's next part, or
 * first whatever stands in its way. */
#pragma once

#include "env/babyai/mission.h"

typedef enum {
    BABYAI_ERRAND_NONE, /* the mission can no longer be won */
    BABYAI_ERRAND_FACE,
    BABYAI_ERRAND_TAKE,
    BABYAI_ERRAND_OPEN,
    BABYAI_ERRAND_DROP,
} babyai_errand_kind;

typedef struct {
    babyai_errand_kind kind;
    babyai_set things; /* any one will do; all can be walked up to */
    int obstacles;     /* objects to move and doors to unlock before the part can be done */
} babyai_errand;

/* The answer does not change as the agent walks about, so an expert without memory keeps to it. */
babyai_errand esp_babyai_errand(const babyai_game *game);
