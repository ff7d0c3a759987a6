#pragma once

#include "sandbox/service.h"

/* The text of one of config_secret_files, as trimmed_text leaves it. */
MUST_CHECK char *service_read_file(Service *service, const char *path, GError **error);
