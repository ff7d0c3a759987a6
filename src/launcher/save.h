/* A keeper's part in saving and restoring: see wire/saving.h. Root parses none of what is saved. */
#pragma once

#include "launcher/launcher.h"
#include "wire/message.h"

/* Takes the descriptors and names of a "start" request into `box`, which borrows them. */
MUST_CHECK bool restore_read_request(const Message *request, Box *box, GError **error);

/* Serves "save" in a child, so that the keeper goes on watching. False if the request is wrong. */
MUST_CHECK bool save_begin(const Box *box, const Message *request);

/* The folder is the server's, so a part must be a new file. */
MUST_CHECK int save_create_part(int folder_fd, const char *name, GError **error);

/* Each writes its engine's parts. The server has stopped the microVM, or frozen the container. */
MUST_CHECK bool gvisor_save(const Box *box, const char *version, int folder_fd, GError **error);
MUST_CHECK bool vm_save(const Box *box, int folder_fd, GError **error);
MUST_CHECK bool container_save(const Box *box, int folder_fd, GError **error);
