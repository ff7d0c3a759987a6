# shellcheck shell=bash
# Nomad and SeaweedFS, for the tests of a cluster. Neither is part of the product.

# Program, package, and the package's SHA-256.
readonly fleet_programs=(
    "nomad nomad=1.11.3=h7c397b8_0 c74ba7ce3b5a9c420276cadcc49cd996f628b513d950450cf798ddc1852f7dc1"
    "weed seaweedfs=4.18=hfc2019e_0 9267bfd6eaa3b3c0fd8278f28cca98b8f63c8593b1ab02b309aad26043445288"
)

build_fleet_tools() {
    local entry=$1 scratch=$2 line program package sha256
    say "Installing Nomad and SeaweedFS"
    for line in "${fleet_programs[@]}"; do
        read -r program package sha256 <<<"$line"
        quietly micromamba create --yes --no-deps --root-prefix "$scratch/mamba" --prefix "$scratch/$program" \
            --override-channels --channel conda-forge "$package" ||
            die "micromamba could not install $package; its messages are above"
        grep -q "\"sha256\": \"$sha256\"" "$scratch/$program/conda-meta/${package//=/-}.json" ||
            die "$package is not the package that scripts/lib/fleet.sh pins"
        cp -- "$scratch/$program/bin/$program" "$entry/"
    done
}

# The tests look in tools/fleet, and then on the PATH.
ensure_fleet_tools() {
    if command -v micromamba >/dev/null; then
        cache_ensure tools/fleet "$(cache_key scripts/lib/fleet.sh </dev/null)" 1500 build_fleet_tools
    elif ! command -v nomad >/dev/null || ! command -v weed >/dev/null; then
        say "The cluster tests will fail: they need nomad and weed on the PATH, or micromamba to fetch them"
    fi
}
