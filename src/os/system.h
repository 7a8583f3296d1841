/* What linux/ and darwin/ each give the rest of this folder. They also define the functions of host.h and process.h
 * that host.c and process.c lack. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* UINT64_MAX if no container limits them. */
uint64_t system_allowed_cores(void);
/* These two are for a child just after its fork. */
bool system_end_with_parent(int parent);
/* Returns only if it fails. The program is sought on this process's PATH. */
void system_execute(const char *const *words, const char *const *environment);
