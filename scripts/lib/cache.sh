# shellcheck shell=bash
# The cache: KIND/NAME-KEY/ is an entry that never changes, and KIND/NAME links to the current one.
# An entry appears by rename, so one that exists is whole. Old entries stay: a running server may use them.

cache=$(realpath -m -- "${FUMEHOOD_CACHE_DIR:-/var/cache/fumehood}")
export FUMEHOOD_CACHE_DIR=$cache

# Prints a key for the given files and directories, named relative to the checkout, and for standard input.
cache_key() {
    (
        cd "${repo:?}" || exit
        find "$@" -name __pycache__ -prune -o -type f -print0 | sort -z | xargs -0 sha256sum
        cat
    ) | sha256sum | cut -c 1-16
}

# From here on, whatever is made of Debian's current packages gets a new key, and so is made again.
cache_mark_outdated() {
    [[ ! -d $cache ]] || date --utc --iso-8601=ns >"$cache/updated"
}

# cache_ensure KIND/NAME KEY MEBIBYTES BUILDER
# Unless the entry exists, calls BUILDER with an empty directory to fill and a scratch directory.
cache_ensure() {
    local link=$cache/$1 entry=$cache/$1-$2
    if [[ -s $cache/updated && $1 =~ ^(templates/|images/|engines/kernel$) ]]; then
        entry=$link-$(cat -- "$cache/updated" - <<<"$2" | sha256sum | cut -c 1-16)
    fi
    [[ -d $entry && $(readlink -- "$link") == "${entry##*/}" ]] && return

    mkdir -p -- "${link%/*}" "$cache/.work"
    [[ $(stat -c %u -- "$cache") == 0 && -z $(find "$cache" -maxdepth 0 -perm /022) ]] ||
        die "root runs programs from $cache, so only root may write there; mend that or set FUMEHOOD_CACHE_DIR"
    # A half-built image holds setuid programs.
    chmod 0700 -- "$cache/.work"
    (
        aside=$cache/.work/${1//\//-}
        exec {lock}>"$aside.lock"
        flock --nonblock "$lock" || { say "Waiting for another set-up to finish $1" && flock "$lock"; }

        trap 'rm -rf --one-file-system -- "$aside"' EXIT
        rm -rf --one-file-system -- "$aside"
        mkdir -p -- "$aside/entry" "$aside/scratch"
        if [[ ! -d $entry ]]; then
            require_room "$cache" "$3" "building $1" "set FUMEHOOD_CACHE_DIR"
            "$4" "$aside/entry" "$aside/scratch"
            chown -hR 0:0 -- "$aside/entry"
            chmod -R u=rwX,go=rX -- "$aside/entry"
            find "$aside/entry" -type f -exec sync -- {} +
            mv -T -- "$aside/entry" "$entry"
        fi
        ln -s -- "${entry##*/}" "$aside/link"
        mv -T -- "$aside/link" "$link"
    )
}
