# Fetches the programs that the scripts need into target/tools. A script sources this from the repository's root.
tools=$PWD/target/tools

# conda_prefix NAME [OPTIONS] PACKAGES installs conda-forge's packages into $tools/NAME, unless they are there.
conda_prefix() {
    [[ $(cat "$tools/$1/request" 2>/dev/null) != "$*" ]] || return 0
    rm -rf "${tools:?}/$1"
    micromamba create --quiet --yes --channel conda-forge --prefix "$tools/$1" "${@:2}"
    echo "$*" >"$tools/$1/request"
}

# Puts maturin, with the linker Zig, and uv on the PATH.
use_build_tools() {
    python3 -m venv "$tools/build"
    "$tools/build/bin/pip" install --quiet "maturin[zig]" uv
    PATH=$tools/build/bin:$PATH
}

cross_targets=(aarch64-apple-darwin x86_64-apple-darwin x86_64-pc-windows-msvc aarch64-unknown-linux-gnu)

# Puts a Rust on the PATH that has the standard library of each of the cross_targets. A library serves only the
# compiler that built it, so both come from conda-forge.
use_cross_toolchain() {
    conda_prefix cross rust=1.94 lld llvm-tools "${cross_targets[@]/#/rust-std-}"
    export PATH=$tools/cross/bin:$PATH CARGO_TARGET_DIR=$PWD/target/cross
}
