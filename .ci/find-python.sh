#!/bin/sh
# Usage: find-python.sh VERSION
# Print the path of a Python VERSION interpreter from PATH or pyenv, or else install one from conda-forge.
version=$1

exit_if_usable() {
    if "$1" -c "import ensurepip, sys; sys.exit(not sys.version.startswith('$version.'))" 2>/dev/null; then
        echo "$1"
        exit
    fi
}

prefix="$PWD/.venv-python$version"
for python in "python$version" "$(pyenv root 2>/dev/null)/versions/$version".*/bin/python "$prefix/bin/python"; do
    exit_if_usable "$python"
done
for conda in micromamba mamba conda; do
    if command -v "$conda" >/dev/null; then
        "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "python=$version" >&2
        exit_if_usable "$prefix/bin/python"
    fi
done
echo "Python $version was not found. Install it, or install micromamba, which can fetch it." >&2
exit 1
