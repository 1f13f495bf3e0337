#!/bin/sh
# generate.sh PROGRAM SUMMARY DOCDIR: prints a man page, made from what the program's --help says,
# and so from its table of options. A program's commands become sections of its page.
set -eu
program=$1 summary=$2 docdir=$3
name=$(basename "$program")
version=$("$program" --version)
help=$("$program" --help)
day=$(date -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}" +%F)

# to_roff KIND: help on stdin is a whole page's ("page") or one command's ("command").
to_roff() {
    awk -v kind="$1" '
    function escaped(text) {
        gsub(/\\/, "\\e", text)
        gsub(/-/, "\\-", text)
        gsub(/`/, "\047", text)
        gsub(/\047/, "\\(aq", text)
        return text ~ /^\./ ? "\\&" text : text
    }
    function say(text) {
        if (gap) print ".PP"
        print escaped(text)
        gap = 0
    }
    function item(term, rest) {
        print ".TP\n\\fB" escaped(term) "\\fR" escaped(rest)
        gap = 0
    }
    /^Usage: / {
        if (kind == "page") print ".SH SYNOPSIS"
        print ".B " escaped(substr($0, 8))
        if (kind == "page") print ".SH DESCRIPTION"
        fresh = kind == "page"
        next
    }
    /^$/ { gap = !fresh; next }
    { fresh = 0 }
    /^(Options|Commands):$/ {
        part = $1
        if (kind == "page") print ".SH " toupper(substr(part, 1, length(part) - 1))
        next
    }
    part == "Commands:" && /^  / { item($1, ""); sub(/^ +[^ ]+ +/, ""); say($0); next }
    part == "Options:" && /^  --help/ {
        if (kind == "page") { item("--help", ", --version"); say("Print this, or the version.") }
        next
    }
    part == "Options:" && /^  --/ { item($1, substr($0, length($1) + 3)); next }
    part == "Options:" { sub(/^ +/, "") }
    { say($0) }'
}

cat <<ROFF
.TH $(echo "$name" | tr '[:lower:]' '[:upper:]') 1 $day "Corf ${version##* }"
.nh
.ad l
.SH NAME
$name \\- $summary
ROFF
printf '%s\n' "$help" | to_roff page
for command in $(printf '%s\n' "$help" | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p'); do
    help=$("$program" "$command" --help)
    echo ".SS $name $command"
    printf '%s\n' "$help" | to_roff command
done
cat <<ROFF
.SH ENVIRONMENT
An option may also be given in the variable that is shown beside it.
The option wins, and an empty variable counts as unset.
.SH EXIT STATUS
0 when done, 1 on failure and 2 for bad usage.
.SH SEE ALSO
ROFF
printf '.BR %s (1),\n' corf corf-coordinator corf-server | grep -v " $name "
printf 'and the manual in\n.IR "%s" .\n' "$docdir"
