/* Inside src/build: a build, and its work in progress. */
#pragma once

#include "build/build.h"
#include "build/cache.h"
#include "sandbox/sandbox.h"

typedef enum {
    BUILD_WAITING,
    BUILD_RUNNING,
    BUILD_READY,
    BUILD_FAILED,
} BuildStatus;

struct Build {
    /* Fixed once it is made. */
    Service *service;
    json_t *order, *tags;
    char *id, *name, *session;
    Ask ask; /* borrows from the order */
    Grant *grant;

    /* Fixed once it has started. */
    json_t *recipe;
    Client client;
    char *key_id, *address;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    BuildStatus status;
    int running_fd; /* closing it hangs the client's descriptor up */
    json_t *log;
    size_t output_size;
    GError *failure;
    char *failed_step; /* "base", a number from 1, or "finalize" */
};

void build_log(Build *build, const char *level, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* A line from a guest. Past a limit, these are dropped. */
void build_log_output(Build *build, Cursor line);

MUST_CHECK bool recipe_check(json_t *recipe, GError **error);
/* Carries the recipe out. `*ret_step` is where it was when it returned. */
MUST_CHECK bool job_perform(Build *build, char **ret_step, GError **error);

/* A sandbox that ends with its scope. */
typedef Sandbox Workshop;
/* With a build's limits, and without the template's start command, user and directory. */
MUST_CHECK Workshop *workshop_open(Build *build, const Template *template, bool with_egress,
                                   GError **error);
/* One from the builder template, with the tools in its working directory. */
MUST_CHECK Workshop *workshop_open_builder(Build *build, bool with_egress, GError **error);
/* Starts a sandbox from `template` just as it is. */
MUST_CHECK Workshop *workshop_open_exactly(Build *build, const Template *template, bool with_egress,
                                           GError **error);
void workshop_close(Workshop *workshop);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workshop, workshop_close)
/* Changes whenever the builder's tools do. */
char *workshop_tools_key(void);

typedef struct {
    json_t *argv;  /* taken */
    json_t *env;   /* may be NULL */
    int *input_fd; /* read from its start; may be NULL */
    Spool *output; /* opened here; NULL sends standard output to the log */
} Work;

/* Runs it as root. An exit status other than 0 is an error. */
MUST_CHECK bool workshop_run(Build *build, Workshop *workshop, Work work, GError **error);
/* The command for a verb of init/step/step.h. */
json_t *step_command(const char *verb, ...) G_GNUC_NULL_TERMINATED;

/* The template or image that the recipe starts from. */
MUST_CHECK Template *base_obtain(Build *build, GError **error);
/* Makes an image of the archive `tree`, which it closes, and completes `description`. */
MUST_CHECK Template *image_pack(Build *build, Spool *tree, json_t *description, GError **error);

typedef struct {
    Build *build;
    Template *base;
    json_t *description; /* of the result, as far as the steps have come */
    json_t *arguments;   /* variables that last only for the build */
    char *key;           /* stands for the base, and for every step so far */
    bool force;          /* the cache is not to be used from here on */
    bool has_changed_files;
    Workshop *workshop; /* NULL until a step has to run */
    GArray *pending;    /* of descriptors: cached changes that it has not had yet */
    size_t step_index;
    GQueue selections; /* the files of the next COPY and ADD steps */
} Job;

/* For this step and those after it, up to the disk limit. It runs a builder. */
MUST_CHECK bool selections_prepare(Job *job, GError **error);
/* The files of this step. Past that limit, it prepares more while the workshop runs. */
MUST_CHECK bool selections_take(Job *job, Spool *ret_files, GError **error);
void selections_clear(Job *job);

MUST_CHECK bool step_check(json_t *step, GError **error);
MUST_CHECK bool step_perform(Job *job, json_t *step, GError **error);
/* Gives the job a workshop whose files are as the steps so far have left them. */
MUST_CHECK bool job_catch_up(Job *job, GError **error);
