/* Processes and their open files, as only Linux offers them. */
#pragma once

#include <stdint.h>

typedef struct {
    char text[32];
} descriptor_name;

/* A path that opens the same file again, even one without a name. */
descriptor_name descriptor_path(int descriptor);
/* A descriptor of a new file that no disk holds, or -1 with errno set. */
int memory_file_open(const char *label);
/* What a process holds now and has held at most, mapped files included. 0 once it has ended. */
uint64_t process_resident_memory(int process);
uint64_t process_peak_memory(int process);
/* For a child, after fork. */
void process_end_with_parent(void);
