#!/bin/sh
# Stands in for Git LFS, so that git in the sandbox sees a file's content and its pointer as the same.
# It keeps what it is given where Git LFS would, and talks to no server.
set -eu
store=$(git rev-parse --git-common-dir)/lfs
mkdir -p "$store"
input=$(mktemp "$store/input.XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

directory_of() {
    echo "$store/objects/$(echo "$1" | cut -c 1-2)/$(echo "$1" | cut -c 3-4)"
}

# This is the hash in the input, if that is a pointer.
hash=
if [ "$size" -lt 1024 ] && [ "$(head -c 8 "$input" | tr -d '\0')" = "version " ]; then
    hash=$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\).*/\1/p' "$input")
fi

if [ "$1" = smudge ] && [ -n "$hash" ] && [ -f "$(directory_of "$hash")/$hash" ]; then
    cat "$(directory_of "$hash")/$hash"
elif [ "$1" = clean ] && [ -z "$hash" ] && [ "$size" -gt 0 ]; then
    sum=$(sha256sum <"$input")
    hash=${sum%% *}
    mkdir -p "$(directory_of "$hash")"
    mv "$input" "$(directory_of "$hash")/$hash"
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$hash" "$size"
else
    if [ "$1" = smudge ] && [ -n "$hash" ]; then
        echo "warning: $2 is now a Git LFS pointer, since its content is not in .git" >&2
    fi
    cat "$input"
fi
