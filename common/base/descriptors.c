#include "common/base/descriptors.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

uint64_t descriptors_limit_reached(void)
{
    int spare = eventfd(0, EFD_CLOEXEC);
    if (spare >= 0) {
        close(spare);
        return 0;
    }
    struct rlimit files;
    return errno == EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : 0;
}
