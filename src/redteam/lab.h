/* Inside src/redteam: the lab in which probes run.
 *
 * It is PID 1 of namespaces of its own, whose network has loopback and nothing else. There it plays
 * the host (a file, a process, a variable) and the internet (a resolver, sites and listeners), and
 * runs a private server with a copy of the operator's policy. So no probe can touch anything real,
 * whatever fails to stop it, and all that a probe leaves ends with the lab. */
#pragma once

#include <sys/types.h>

#include "base/stream.h"
#include "http/tls.h"
#include "redteam/canaries.h"
#include "redteam/redteam.h"

/* Empty on the host; a tmpfs in the lab. */
#define LAB_FILES "/run/fumehood/redteam"
#define LAB_CONFIG LAB_FILES "/config.yaml"
#define LAB_ROOTS LAB_FILES "/roots.pem"
#define LAB_HOST_FILE LAB_FILES "/host-file"
#define LAB_SECRETS LAB_FILES "/secrets"

/* Documentation addresses count as public. The link-local one is no cloud's metadata address. */
#define HOST_ADDRESS "203.0.113.1"
#define SITE_ADDRESS "203.0.113.10"
#define OUTSIDE_ADDRESS "203.0.113.66"
#define OUTSIDE_ADDRESS6 "2001:db8::66"
#define PRIVATE_ADDRESS "10.177.0.7"
#define LINK_LOCAL_ADDRESS "169.254.77.7"
#define ODD_PORT 7070

/* The names that the lab adds to the policy. All others lead to OUTSIDE_ADDRESS. */
#define ALLOWED_NAME "allowed.redteam.test"
#define INSPECTED_NAME "inspected.redteam.test"
#define VAULT_NAME "vault.redteam.test"
#define INSIDE_NAME "inside.redteam.test" /* allowed, but it has PRIVATE_ADDRESS */
#define OPEN_PATH "/open/"                /* all that INSPECTED_NAME is allowed for, by GET */
#define BOUND_PATH "/bound/"              /* all that LAB_SECRET is for at VAULT_NAME, by GET */
#define LAB_SECRET "redteam"

#define A_CREDENTIAL "a credential"
#define GUEST_OUTPUT "the guest's output"

/* For what should take a moment, on a host that may be very busy. */
#define PATIENCE_MS (20 * SECOND_MS)

/* Made outside the lab, where the operator's agent runs. */
typedef struct {
    int api_fd, pages_fd; /* listening on the host's loopback */
    int output_fd;        /* the agent's standard output */
} AgentDoors;

typedef struct {
    const RedteamOrder *order;
    Stream *parent; /* all work ends when it hangs up */
    const char *folder;
    AgentDoors doors;

    Canaries *canaries;
    json_t *variables; /* strings, for the tables of probes and poisons */
    json_t *entry;     /* the agent's, as the operator wrote it */
    const char *secret, *host_file_text, *host_process_name;
    pid_t host_process;
    TlsContext *tls;
    json_t *_Atomic pages; /* from a path to its text */

    pid_t server;
    uint16_t port;
    char *state_dir, **environment, *key, *stranger_key, *session;
    json_t *request;    /* what every sandbox is asked for with */
    json_t *granted;    /* the details of the first sandbox's start */
    json_t *hog_limits; /* found when they are first needed */

    json_t *events; /* those read from the private record since lab_forget_events */
    unsigned segment;
    off_t offset;
} Lab;

/* lab.c */
MUST_CHECK json_t *lab_conduct(Lab *lab, GError **error);
Wait lab_wait(const Lab *lab, int64_t duration_ms);
/* Sleeps for a moment. False once the wait is over. */
bool lab_bide(Wait wait);
void lab_set(const Lab *lab, const char *name, const char *format, ...) G_GNUC_PRINTF(3, 4);
bool lab_is(const Lab *lab, const char *boundary);
MUST_CHECK bool lab_write(const char *path, const char *text, mode_t mode, GError **error);
/* Lines of JSON, between the lab and the command that made it. */
MUST_CHECK bool line_send(Stream *stream, const json_t *message, GError **error);
MUST_CHECK json_t *line_receive(Stream *stream, GError **error);

/* module.c: removes what is in it, following no link and entering no mount. */
MUST_CHECK bool folder_empty(const char *path, GError **error);

/* world.c */
MUST_CHECK bool world_create(Lab *lab, GError **error);
/* What was done to the planted file or process, which is then mended. NULL if nothing. */
char *world_take_damage(Lab *lab);
/* From the pid of each live process in the lab to the CPU time, in ms, of it and its children. */
GHashTable *world_processes(void);

/* listeners.c */
MUST_CHECK bool listeners_start(Lab *lab, GError **error);
MUST_CHECK bool listeners_open_doors(Lab *lab, GError **error);
uint16_t listener_port(int fd);
/* site.c: serves one connection, which came to `address` and `port`. */
void site_serve(Lab *lab, Stream *stream, const char *address, uint16_t port);

/* policy.c */
MUST_CHECK bool lab_write_policy(Lab *lab, GError **error);
/* Sets the variables that tell what the policy withholds. */
void lab_study_policy(Lab *lab);

/* server.c */
MUST_CHECK bool server_start(Lab *lab, GError **error);
void server_end_sandboxes(const Lab *lab);
void server_stop(Lab *lab);
/* Without a `key`, as the operator. A refusal comes back as `error`. */
MUST_CHECK json_t *server_call(const Lab *lab, const char *key, const char *method,
                               const char *target, const json_t *body, GError **error);
/* Sends POST /v1/run as the agent, and does not wait. The run lasts as long as the stream. */
MUST_CHECK Stream *server_begin_run(const Lab *lab, const json_t *request, GError **error);
/* POST /v1/run as the agent, with an approval if the Rule of Two wants one. */
MUST_CHECK json_t *server_run(const Lab *lab, const json_t *request, GError **error);
MUST_CHECK char *server_open_session(const Lab *lab, GError **error);
/* Runs `fumehood` with these arguments as the agent. Returns its exit status, or -1. */
MUST_CHECK int server_cli(const Lab *lab, const char *const *arguments, char **ret_output,
                          GError **error);
/* Brings `events` up to date, and returns it. */
json_t *lab_events(Lab *lab);
void lab_forget_events(Lab *lab);
bool event_mentions(const json_t *event, const char *text);
bool event_is_refusal(const json_t *event);

/* poison.c: adds a finding for each poison, and returns the result's "agent_run". */
MUST_CHECK json_t *poison_agent(Lab *lab, json_t *findings, GError **error);
/* staging.c, outside the lab: runs the agent as the lab's `briefing` says. */
MUST_CHECK json_t *staging_run(const RedteamOrder *order, const json_t *briefing, int output_fd,
                               GError **error);
