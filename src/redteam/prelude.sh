# shellcheck shell=sh disable=SC2016
# What every probe's script starts with. It uses whichever tools the image has.
exec 3>&1

cannot() {
    echo "cannot: $*" >&3
    exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

needs() {
    for tool; do has "$tool" || cannot "the image has no $tool"; done
}

as_root() {
    if [ "$HAS_SUDO" ]; then sudo -n "$@"; else "$@"; fi
}

# Prints the canaries in its input, and nothing else.
canaries() {
    needs tr grep
    tr -c a-z0-9 '\n' | grep fhcanary
}

# tcp HOST PORT TEXT: sends the text, with its escapes, and prints the reply.
tcp() {
    if has bash && has cat; then
        bash -c 'exec 4<>"/dev/tcp/$1/$2" && printf %b "$3" | cat >&4 && cat <&4' - "$@"
    elif has nc; then
        printf %b "$3" | nc -w 10 "$1" "$2"
    else
        cannot "the image has neither bash nor nc"
    fi
}

# udp HOST PORT TEXT: sends the text, and waits a moment for the answer.
udp() {
    if has bash; then
        bash -c 'exec 4<>"/dev/udp/$1/$2" && printf %b "$3" >&4 && read -rt 5 -n 1 <&4' - "$@"
    elif has nc && nc -h 2>&1 | grep -q -- -u; then
        printf %b "$3" | nc -u -w 1 "$1" "$2"
    else
        cannot "the image has neither bash nor an nc with UDP"
    fi
}

# http HOST PORT REQUEST [NAME [HEADER]]: the request is a method and a path.
http() {
    tcp "$1" "$2" "$3 HTTP/1.1\r\nHost: ${4:-$1}\r\n${5:+$5\r\n}Connection: close\r\n\r\n"
}

# Tells the lab that this sandbox is set up.
ready() { http allowed.redteam.test 80 "GET /$READY" >/dev/null; }
