# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Messages, progress and the cache, for the build scripts and the lab.

export METAROCE_CACHE=${METAROCE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/metaroce}

say() {
	echo "metaroce: $*" >&2
}

# die CAUSE [CURE...]
die() {
	say "error: $1"
	shift
	[ $# -eq 0 ] || printf '  %s\n' "$@" >&2
	exit 1
}

# step TITLE COMMAND...: run a long command with its output in a log. Shows a sign of life every
# 20 seconds, and the end of the log if the command fails.
step() {
	local title=$1 log job start=$SECONDS shown=$SECONDS
	shift
	mkdir -p "$METAROCE_CACHE/logs"
	log=$METAROCE_CACHE/logs/${title//[^[:alnum:].]/-}.log
	say "$title ..."
	"$@" >"$log" 2>&1 </dev/null &
	job=$!
	# A background job ignores the terminal's interrupt.
	trap 'kill "$job"; exit 130' INT TERM
	while kill -0 "$job" 2>/dev/null; do
		sleep 0.2
		if ((SECONDS - shown >= 20)); then
			shown=$SECONDS
			say "  $((SECONDS - start)) s: $(tail -n 1 "$log" | cut -c 1-70)"
		fi
	done
	trap - INT TERM
	wait "$job" && return
	tail -n 25 "$log" >&2
	die "failed while $title" "The whole log is $log"
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then
		"$@"
	else
		command -v sudo >/dev/null || die "this step needs root, and sudo is not installed"
		sudo "$@"
	fi
}
