#include "base/pool.h"
#include "support/check.h"

#include <pthread.h>

TEST(a_thread_without_room_for_its_stack_blames_memory) {
    pthread_attr_t usual, vast;
    assert_int_equal(pthread_getattr_default_np(&usual), 0);
    assert_int_equal(pthread_attr_init(&vast), 0);
    assert_int_equal(pthread_attr_setstacksize(&vast, (size_t)1 << 60), 0);
    assert_int_equal(pthread_setattr_default_np(&vast), 0);
    esp_pool *pool;
    const esp_status status = esp_pool_new(test_arena, 2, &pool, &test_err);
    assert_int_equal(pthread_setattr_default_np(&usual), 0);
    pthread_attr_destroy(&usual);
    pthread_attr_destroy(&vast);
    assert_fails(status, ESP_ERR_MEMORY, "lack of memory");
}

TEST_MAIN(CASE(a_thread_without_room_for_its_stack_blames_memory))
