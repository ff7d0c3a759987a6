/* write_manual FUMEHOOD DIRECTORY */
#include <glib/gstdio.h>
#include <string.h>

#include "manual.h"

static void write_file(const char *directory, const char *name, GString *content)
{
    g_autoptr(GString) owned = content;
    g_autoptr(GError) error = NULL;
    g_autofree char *path = g_build_filename(directory, name, NULL);

    if (!g_file_set_contents_full(path, owned->str, (gssize)owned->len, G_FILE_SET_CONTENTS_NONE,
                                  0644, &error))
        g_error("%s", error->message);
}

static void write_page(const char *directory, const Command *command)
{
    g_autofree char *name = g_strdelimit(g_strconcat(command->path, ".1", NULL), " ", '-');

    write_file(directory, name, manual_page(command));
}

int main(int argc, char **argv)
{
    if (argc != 3)
        g_error("usage: write_manual FUMEHOOD DIRECTORY");

    g_autoptr(GPtrArray) commands = read_commands(argv[1]);
    g_autofree char *pages = g_build_filename(argv[2], "man1", NULL);
    const Command *top = COMMAND_AT(commands, 0);

    g_mkdir(pages, 0755);
    write_page(pages, top);
    for (guint i = 0; i < top->subcommands->len; i++)
        write_page(pages, COMMAND_AT(top->subcommands, i));
    /* Else ninja takes the folder for older than the program. */
    g_utime(pages, NULL);

    write_file(argv[2], "fumehood.bash", bash_completions(commands));
    write_file(argv[2], "_fumehood", zsh_completions(commands));
    write_file(argv[2], "fumehood.fish", fish_completions(commands));
    return 0;
}
