/* The subcommands. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

#include "base/error.h"

#define EXIT_REFUSED 125 /* fumehood itself refused or failed */

int agents_command(int argc, char **argv);
int approve_command(int argc, char **argv);
int audit_command(int argc, char **argv);
int cdp_command(int argc, char **argv);
int checkpoint_command(int argc, char **argv);
int changes_command(int argc, char **argv);
int cp_command(int argc, char **argv);
int create_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
int env_command(int argc, char **argv);
int exec_command(int argc, char **argv);
int fork_command(int argc, char **argv);
int key_command(int argc, char **argv);
int kill_command(int argc, char **argv);
int mcp_command(int argc, char **argv);
int pause_command(int argc, char **argv);
int policy_command(int argc, char **argv);
int proposal_command(int argc, char **argv);
int ps_command(int argc, char **argv);
int redteam_command(int argc, char **argv);
int resume_command(int argc, char **argv);
int run_command(int argc, char **argv);
int serve_command(int argc, char **argv);
int session_command(int argc, char **argv);
int setup_command(int argc, char **argv);
int shell_command(int argc, char **argv);
int template_command(int argc, char **argv);
int view_command(int argc, char **argv);
int usage_command(int argc, char **argv);
int volume_command(int argc, char **argv);

static inline int exit_refused(const GError *error)
{
    log_line("%s", error->message);
    return EXIT_REFUSED;
}
