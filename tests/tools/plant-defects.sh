#!/usr/bin/env bash
# Shows that the simulation can fail. Builds a copy of the library with tests/defects.patch, turns
# on one of its defects at a time, and fails unless some seed below RUNS breaks a rule.
# With CLEAN=n, the same build first runs n seeds with no defect.
# Usage: plant-defects.sh [DEFECT...]
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=${CARGO_TARGET_DIR:-target}/defects
mkdir -p "$folder"
folder=$(cd "$folder" && pwd)
copy=$folder/source
# In a shared build folder, Cargo would take the patched build for the library's own.
export CARGO_TARGET_DIR=$folder/build SEED=0 RUNS=${RUNS:-10000}

defects=("$@")
if ((${#defects[@]} == 0)); then
    mapfile -t defects < <(grep -oE "planted\\([\"'][a-z-]+" tests/defects.patch | cut -c 10- | awk '!seen[$0]++')
fi

rm -rf "$copy"
mkdir "$copy"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$copy"
git apply --directory="$copy" --unsafe-paths tests/defects.patch
cd "$copy"

DEFECT=none make simulate RUNS="${CLEAN:-1}"

missed=0
for defect in "${defects[@]}"; do
    output=$(DEFECT=$defect make simulate 2>&1) || true
    if finding=$(grep -m 1 -E '^seed [0-9]+ breaks a rule' <<<"$output"); then
        # Without the defect, the same seed must pass.
        DEFECT=none make simulate SEED="$(cut -d ' ' -f 2 <<<"$finding")" RUNS=1 >/dev/null
        echo "caught $defect: ${finding:0:160}"
    else
        echo "MISSED $defect"
        missed=$((missed + 1))
    fi
done
echo "$((${#defects[@]} - missed)) of ${#defects[@]} defects were caught."
((missed == 0))
