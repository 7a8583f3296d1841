/* Processes, and their open files and sockets. */
#pragma once

#include "base/pool.h"

/* One page fault may map so many aligned bytes of a file. So file_map owns such spans of addresses whole, and
 * file_release_pages lets them go whole. */
enum { MAPPING_SPAN = 2 << 20 };

typedef struct {
    char text[32];
} descriptor_name;

/* A path that opens the same file again, even one without a name. */
descriptor_name descriptor_path(int descriptor);
/* Call it before reading any path as a stream. On macOS, all who open a descriptor's path share one position. */
void descriptor_path_rewind(const char *path);
/* A descriptor of a new file that has no name, and on Linux no disk, or -1 with errno set. */
int memory_file_open(const char *label);
/* Has the disk begin on what was written, so that a later sync need not wait for all of it. */
void file_start_flushing(int descriptor);
/* Where a Unix socket of this name may lie: a path, or an abstract name after an @. */
const char *private_socket_address(pool *memory, const char *name);
/* One that no child inherits, or -1 with errno set. */
int tcp_socket_open(void);
/* What a process holds now and has held at most, mapped files included. 0 once it has ended. */
uint64_t process_resident_memory(int process);
uint64_t process_peak_memory(int process);

typedef struct {
    const char *const *words, *const *environment; /* each ends with NULL */
    int log;                                       /* gets its output and errors */
    int shared;                                    /* a descriptor that it keeps, or 0 */
    uint64_t memory;                               /* the most that it may allocate on Linux, or 0 */
    int output;                                    /* gets its output in place of the log, or 0 */
} child_process;

enum { PROCESS_CANNOT_RUN = 127, PROCESS_KILLED = -1 };

/* Its id, or -1 with errno set. It ends with the thread that started it, or on macOS with the process. */
int process_start(const child_process *child);
/* Has the system end it after so many more seconds on the processor. False where it cannot, as on macOS. */
bool process_allow_seconds(int process, int seconds);
bool process_has_ended(int process);
/* Kills it if it still runs. Its exit status, or PROCESS_KILLED for any signal. */
int process_stop(int process);
/* The last `most` bytes of what it wrote to this descriptor. */
char *process_read_log(pool *memory, int log, int64_t most);
/* The last line of a log that is not blank, with any blanks after it cut off. */
const char *process_last_line(char *log);
