/* A web server on loopback that serves the working folder's "site", and misbehaves as told. */
#pragma once

#include "base/text.h"
#include "support/support.h"

#include <pthread.h>

/* Each applies to files whose names end in .safetensors. */
typedef struct {
    int status;              /* in place of the file */
    const char *redirect_to; /* another server's address */
    size_t cut_after;        /* bytes of each reply */
    size_t never_past;       /* an offset in the file */
    bool ignore_range;
} mock_faults;

typedef struct {
    char address[64];
    int listener;
    pthread_t thread;
    pthread_mutex_t mutex;
    mock_faults faults;
    text requests;
} mock_hub;

void mock_hub_start(mock_hub *hub);
/* Does nothing to one that is zeroed or stopped. */
void mock_hub_stop(mock_hub *hub);
void mock_hub_misbehave(mock_hub *hub, mock_faults faults);
/* The headers of every request since the last call. */
const char *mock_hub_requests(fixture *test, mock_hub *hub);

/* Publishes the files of `folder` as a commit of the repository owner/model, to which `revision` then points. */
void mock_hub_publish(fixture *test, const char *folder, const char *revision, const char *commit);
