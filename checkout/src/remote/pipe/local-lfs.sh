#!/bin/sh
# Reads or stores one Git LFS object of a repository on the runner's host, as that repository's owner.
# Its first line of output is "has" or "lacks". After "lacks", an upload ends with the line "has".
set -eu
direction=$1 git_dir=$2 hash=$3 size=$4

[ ! -d "$git_dir/.git" ] || git_dir=$git_dir/.git
after_two=${hash#??}
dir=$git_dir/lfs/objects/${hash%"$after_two"}/${after_two%"${after_two#??}"}

if [ -f "$dir/$hash" ]; then
    echo has
    [ "$direction" = upload ] || exec cat "$dir/$hash"
    exit
fi
echo lacks
[ "$direction" = upload ] || exit 0

draft=$dir/$hash.$$
trap 'rm -f "$draft"' EXIT
mkdir -p "$dir"
head -c "$size" >"$draft"
[ "$(wc -c <"$draft")" -eq "$size" ]
mv "$draft" "$dir/$hash"
echo has
