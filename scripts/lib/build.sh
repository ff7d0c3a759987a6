# shellcheck shell=bash
# Builds the C programs.

# configure DIRECTORY MESON_OPTION...: starts afresh if the options changed or the checkout moved.
configure() {
    local directory=${repo:?}/$1 wanted="$repo ${*:2}"
    [[ -f $directory/build.ninja && $(cat -- "$directory/.configured" 2>/dev/null) == "$wanted" ]] && return

    require_room "$repo" 500 "building in $1/"
    rm -rf --one-file-system -- "$directory"
    quietly meson setup "${@:2}" "$directory" "$repo" || die "meson could not configure $1/; its messages are above"
    echo "$wanted" >"$directory/.configured"
}

configure_release() {
    configure build --buildtype=release
}

# What a linter needs of a build: its compile commands, and the generated files that sources include.
generate_includes() {
    configure_release
    quietly ninja -C "$repo/build" build.ninja
    ninja -C "$repo/build" -t targets all | sed -n 's/^\([^:]*\.inc\): .*/\1/p' |
        quietly xargs ninja -C "$repo/build"
}

# compile DIRECTORY [TARGET...]
compile() {
    ninja -C "$repo/$1" -n "${@:2}" | grep -qF 'no work to do' && return
    say "Compiling in $1/"
    ninja -C "$repo/$1" -j "$(nproc)" "${@:2}" >&2 || die "the build failed; its messages are above"
}

build_release() (
    exec {lock}<"$repo"
    flock "$lock"
    configure_release
    compile build
    # The launcher runs only programs that nobody but root can change.
    find -L "$repo/build" -maxdepth 1 -type f -name 'fumehood*' -perm -u+x \
        -exec chown 0:0 -- {} + -exec chmod 0755 -- {} +
)

# One build serves the unit tests and the fuzzers, which need clang. Warnings are left to the release build.
configure_sanitized() {
    CC=clang configure build-asan --buildtype=debug -Db_sanitize=address,undefined -Db_lundef=false -Dfuzz=true \
        -Dc_args=-w
}
