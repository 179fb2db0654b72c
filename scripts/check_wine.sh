#!/usr/bin/env bash
# Check the committed HEAD on Windows Python under Wine, through the README's two commands.
#
# Usage: scripts/check_wine.sh WORK_DIRECTORY [PYTEST_ARGUMENT ...]
#
# It needs Debian on x86-64 and micromamba, and installs Wine and MinGW with apt if they are missing.
# WORK_DIRECTORY receives the Wine prefix, Python and a copy of HEAD. A later run reuses the first two.
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(realpath -m "${1:?usage: scripts/check_wine.sh WORK_DIRECTORY [PYTEST_ARGUMENT ...]}")
shift
python_directory=$work_directory/python
checkout=$work_directory/checkout
run_log=$work_directory/run.log
commit=$(git -C "$repository" rev-parse --short HEAD)
RUN_TIMEOUT_S=900 # a launch may have to compile the kernels

export WINEPREFIX=$work_directory/prefix
export WINEDEBUG=-all
export HEADCTL_TEST_TIMEOUT_SCALE=5
# Skip the Mono and Gecko installers and the debugger, and prefer conda-forge's C runtime to Wine's.
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;ucrtbase=n,b"

install_debian_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

create_wine_prefix() {
    wine winecfg -v win10
    # pydantic-core imports ProcessPrng from this DLL, which Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c - -ladvapi32 \
        -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" <<'SOURCE'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG length);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T length) {
    return SystemFunction036(buffer, (ULONG)length);
}
SOURCE
}

install_windows_python() {
    # Python 3.12 calls CopyFile2 and WMI, which fail under Wine 8.
    [ -f "$python_directory/python.exe" ] ||
        micromamba create -y -q -p "$python_directory" --platform win-64 -c conda-forge python=3.11
}

export_head() {
    mkdir -p "$checkout"
    find "$checkout" -mindepth 1 -maxdepth 1 ! -name .venv -exec rm -rf {} +
    git -C "$repository" archive "$commit" | tar -x -C "$checkout"
    # Date the dependency files by their last change, so that other commits cause no reinstall.
    local changed_at
    changed_at=$(git -C "$repository" log -1 --format=%cI "$commit" -- pyproject.toml requirements.lock)
    touch -d "$changed_at" "$checkout/pyproject.toml" "$checkout/requirements.lock"
}

# Under Wine, Python's standard streams must be pipes.
run_windows_program() {
    : | wine "$@" 2>&1 | cat
}

wait_for_output() {
    local deadline_s=$((SECONDS + RUN_TIMEOUT_S))
    until grep -aEo -m 1 "$1" "$run_log"; do
        if ((SECONDS > deadline_s)); then
            cat "$run_log" >&2
            echo "error: no '$1' in $run_log within RUN_TIMEOUT_S=$RUN_TIMEOUT_S" >&2
            return 1
        fi
        sleep 1
    done
}

check_run_and_stop() {
    local address
    rm -rf "$work_directory/state"
    : >"$run_log"
    run_windows_program "$python_directory/python.exe" scripts/tasks.py run \
        --port 0 --state-dir ../state >>"$run_log" &
    address=$(wait_for_output 'http://[0-9.]+:[0-9]+')
    wait_for_output '^tracking'
    run_windows_program .venv/Scripts/headctl.exe stop --port "${address##*:}" | grep -a '^stopped'
}

install_debian_packages wine wine64 gcc-mingw-w64-x86-64-win32
mkdir -p "$work_directory"
trap 'wineserver --kill || true' EXIT # ends the processes of $WINEPREFIX only
[ -f "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" ] || create_wine_prefix
install_windows_python
export_head
cd "$checkout"
# tests/test_systems.py, which is among these, kills headctl while a PTZ camera turns.
run_windows_program "$python_directory/python.exe" scripts/tasks.py test "$@"
check_run_and_stop
echo "Passed: commit $commit, $(wine --version)"
