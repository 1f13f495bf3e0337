#include "tools/saved_folder.h"

#include <inttypes.h>

#include "common/printable.h"
#include "common/rescue_folder.h"

corf_status saved_folder_open(const char *program, const char *path, file_path *dir,
                              uint64_t *number)
{
    TRY(checkpoint_locate(path, dir, number));
    rescue_result result;
    corf_status status = *number == 0 ? rescue_complete(dir->text, false, &result) : CORF_OK;
    if (status != CORF_OK && status != CORF_NOT_FOUND) {
        error_prefix("what servers have saved in %s/rescue is left out", dir->text);
        print_error_line(program, error_text());
    }
    return CORF_OK;
}

void saved_folder_warn_if_inexact(const char *program, const Checkpoint__Manifest *manifest)
{
    if (manifest->inexact[0] == '\0')
        return;
    error_set("checkpoint %" PRIu64 " is not the state of one step: %s. `corf checkpoint --list` "
              "shows the exact ones before it",
              manifest->number, manifest->inexact);
    print_error_line(program, error_text());
}
