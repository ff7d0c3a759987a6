/* Stands in for fumehood-volume. It writes to whatever it was given in place of a log. */
#include <stdio.h>

int main(void)
{
    return puts("forged line") < 0 || fputs("forged line\n", stderr) < 0;
}
