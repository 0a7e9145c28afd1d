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
    const uint64_t machine = esp_memory_limit(1);
    struct rlimit was;
    assert_int_equal(getrlimit(RLIMIT_DATA, &was), 0);
    assert_int_equal(setrlimit(RLIMIT_DATA, &(struct rlimit){machine / 2, was.rlim_max}), 0);
    const uint64_t alone = esp_memory_limit(1), two = esp_memory_limit(2),
                   many = esp_memory_limit(64);
    assert_int_equal(setrlimit(RLIMIT_DATA, &was), 0);
    assert_int_equal(alone, machine / 4);
    assert_int_equal(two, 2 * alone);
    assert_int_equal(many, machine);
}

TEST_MAIN(CASE(a_jobs_limit_is_found_above_the_process),
          CASE(each_rank_has_its_own_ulimit_but_shares_the_machine))
