#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "fuzz.h"
#include "store/parcel.h"

#define FILE_SIZE 10000

/* No run may reach beyond the size that the receipt gives. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_fd int fd = memfd_create("parcel", MFD_CLOEXEC);
    g_autoptr(GError) error = NULL;
    struct stat status = {0};

    g_assert_true(ftruncate(fd, FILE_SIZE) == 0);
    g_assert_true(parcel_unpack(cursor_from(data, size), fd, FILE_SIZE, &error) ||
                  error_is(error, ERR_PROTOCOL));
    g_assert_true(fstat(fd, &status) == 0 && status.st_size == FILE_SIZE);
    return 0;
}
