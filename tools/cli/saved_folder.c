#include "tools/cli/saved_folder.h"

#include "common/checkpoint/rescue_folder.h"
#include "common/program/printable.h"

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
