/* Numbers that Linux states in /proc and /sys. */
#pragma once

#include <stdint.h>

/* The `field`th number after `label` at the start of a line; `absent` for no such file, line or number ("max"). */
uint64_t system_number(const char *path, const char *label, int field, uint64_t absent);

/* The tightest limit on this process's control group or on one above it, or UINT64_MAX. /proc and /sys lie under
 * `root`, which is empty for the real ones. */
uint64_t control_group_memory(const char *root);
uint64_t control_group_cores(const char *root);
