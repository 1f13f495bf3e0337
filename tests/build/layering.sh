#!/bin/sh
# layering.sh [ROOT]: prints each #include that breaks the layers, and fails if there is one.
set -eu
cd "${1:-.}"

folders=
for folder in common kvstore server coordinator communicator tools python examples; do
    [ ! -d "$folder" ] || folders="$folders $folder"
done

# shellcheck disable=SC2086,SC2016
find $folders -type f \( -name '*.[ch]' -o -name '*.cu' \) ! -path '*/build/*' -print0 |
    xargs -0 -r awk '
    BEGIN {
        # The folders that each may use. Everyone may use corf.h, which has the types of the API.
        may["common"] = "common"
        may["kvstore"] = "kvstore common"
        may["server"] = "server common kvstore"
        may["coordinator"] = "coordinator common"
        may["communicator"] = "communicator common kvstore"
        may["tools/io"] = "tools/io common"
        may["tools"] = "tools tools/io common kvstore"
        may["python"] = "python"
        may["examples"] = "examples"

        # Outside headers that a folder must do without.
        never["kvstore"] = "^(zmq\\.h|sys/socket\\.h|netinet/|netdb\\.h)"
        never["common"] = never["communicator"] = never["tools/io"] = "^(rocksdb/|microhttpd\\.h)"
    }
    function layer_of(path) {
        return path ~ /^tools\/io\// ? "tools/io" : substr(path, 1, index(path, "/") - 1)
    }
    function refuse(reason) {
        print FILENAME ":" FNR ": " reason
        broken = 1
    }
    /^[ \t]*#[ \t]*include/ && match($0, /["<][^">]+/) {
        header = substr($0, RSTART + 1, RLENGTH - 1)
        from = layer_of(FILENAME)
        to = layer_of(header)
        # communicator/ is on the include path for the sake of corf.h, which exposes its neighbours.
        neighbour = "communicator/" header
        if (header != "corf.h" && (getline line < neighbour) > 0)
            to = "communicator"
        close(neighbour)

        if (header ~ /(^|\/)\.\.?\//)
            refuse("write " header " from the root of the tree")
        else if ((to in may || to == "tests") && !index(" " may[from] " ", " " to " "))
            refuse(from " may not include " header)
        else if (from in never && header ~ never[from])
            refuse(from " may not include " header)
    }
    END { exit broken }'
