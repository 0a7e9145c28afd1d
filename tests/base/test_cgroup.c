#include "base/file.h"
#include "base/memory.h"
#include "support/check.h"

#include <sys/resource.h>

static uint64_t limit_for(const char *groups) {
    return esp_cgroup_memory(test_file("list", groups), test_path("fs"));
}

TEST(a_jobs_limit_is_found_above_the_process) {
    assert_ok(esp_folder_make(test_path("fs/job/step/task"), &test_err));
    assert_ok(esp_folder_make(test_path("fs/memory/job"), &test_err));
    test_file("fs/job/step/task/memory.max", "max\n");
    assert_true(limit_for("0::/job/step/task\n") == UINT64_MAX);
    test_file("fs/job/step/memory.max", "3000\n");
    test_file("fs/job/memory.max", "2000\n");
    assert_int_equal(limit_for("0::/job/step/task\n"), 2000);

    test_file("fs/memory/job/memory.limit_in_bytes", "1000\n");
    assert_int_equal(limit_for("5:cpu:/other\n4:memory:/job/step\n"), 1000);

    /* A container may see only its own group, at the top, under the host's name for it. */
    test_file("fs/memory.max", "500\n");
    assert_int_equal(limit_for("0::/\n"), 500);
    assert_int_equal(limit_for("0::/not/mounted\n"), 500);
}

TEST(each_rank_has_its_own_ulimit_but_shares_the_machine) {
    assert_int_equal(esp_memory_under_ulimit(8000, 4000, 1), 2000);
    assert_int_equal(esp_memory_under_ulimit(8000, 4000, 2), 4000);
    assert_int_equal(esp_memory_under_ulimit(8000, 4000, 64), 8000);
    assert_int_equal(esp_memory_under_ulimit(8000, RLIM_INFINITY, 64), 8000);
}

TEST_MAIN(CASE(a_jobs_limit_is_found_above_the_process),
          CASE(each_rank_has_its_own_ulimit_but_shares_the_machine))
