#!/bin/bash
# Build an image once. It appears whole or not at all.
# usage: build.sh IMAGE DEFINITION [options of `apptainer build`]
set -eu
image=$1 definition=$2
shift 2
if [ -e "$image" ]; then
    echo "$image exists already. Remove it to build it again."
    exit
fi
mkdir -p "$(dirname "$image")"
partial=$image.$(hostname).$$.part
trap 'rm -f "$partial"' EXIT
cd "$(dirname "$definition")" # %files are found from here
apptainer=$(command -v apptainer || command -v singularity || echo apptainer)
"$apptainer" build "$@" "$partial" "$definition"
mv -n "$partial" "$image"
echo "Built $image"
