#include "os/control_groups.h"

#include "base/context.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t system_number(const char *path, const char *label, int field, uint64_t absent) {
    FILE *file = fopen(path, "re");
    if (!file)
        return absent;
    uint64_t value = absent;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *end = line + strlen(label);
        for (int i = 0; i <= field; i++) {
            char *start = end;
            value = strtoull(start, &end, 10);
            value = end == start ? absent : value;
        }
        break;
    }
    fclose(file);
    return value;
}

typedef struct {
    const char *root, *path;
    bool is_unified;
} control_group;

static uint64_t read_in_group(control_group group, const char *hierarchy, const char *name, int field,
                              uint64_t absent) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/%s", group.root, hierarchy, group.path, name);
    return system_number(path, "", field, absent);
}

static uint64_t memory_of_group(control_group group) {
    return group.is_unified ? read_in_group(group, "", "memory.max", 0, UINT64_MAX)
                            : read_in_group(group, "/memory", "memory.limit_in_bytes", 0, UINT64_MAX);
}

/* No quota reads "max" or -1. */
static uint64_t cores_of_group(control_group group) {
    uint64_t quota = group.is_unified ? read_in_group(group, "", "cpu.max", 0, 0)
                                      : read_in_group(group, "/cpu", "cpu.cfs_quota_us", 0, 0);
    uint64_t period = group.is_unified ? read_in_group(group, "", "cpu.max", 1, 0)
                                       : read_in_group(group, "/cpu", "cpu.cfs_period_us", 0, 0);
    return quota && quota != UINT64_MAX && period ? (quota - 1) / period + 1 : UINT64_MAX;
}

/* Version 1 has a hierarchy for each controller. */
static uint64_t tightest_limit(const char *root, const char *controller, uint64_t limit_of(control_group)) {
    uint64_t limit = UINT64_MAX;
    char listing[PATH_MAX];
    snprintf(listing, sizeof listing, "%s/proc/self/cgroup", root);
    FILE *file = fopen(listing, "re");
    if (!file)
        return limit;
    for (char line[1024]; fgets(line, sizeof line, file);) {
        char *path = strchr(line, '/');
        bool is_unified = strncmp(line, "0::", 3) == 0;
        if (!path || !(is_unified || memmem(line, path - line, controller, strlen(controller))))
            continue;
        for (char *end = path + strcspn(path, "\n"); end; end = strrchr(path, '/')) {
            *end = '\0';
            uint64_t own = limit_of((control_group){root, path, is_unified});
            limit = MIN(limit, own);
        }
    }
    fclose(file);
    return limit;
}

uint64_t control_group_memory(const char *root) {
    return tightest_limit(root, "memory", memory_of_group);
}

uint64_t control_group_cores(const char *root) {
    return tightest_limit(root, "cpu", cores_of_group);
}
