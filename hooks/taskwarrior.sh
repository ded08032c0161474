#!/bin/sh
# Refuses an undo that would take back more than was meant.
# pending.data and completed.data are passive, so damage to them alone is no step. An undo typed to mend
# it would take back the last real change too. A report only moves lines between the two; damage doesn't.
[ "$STATEVCS_ACTION" = undo ] && [ -d "$STATEVCS_DIR" ] || exit 0
export LC_ALL=C GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1

store() { git --git-dir "$STATEVCS_STORE" -c core.quotepath=off "$@" 2>/dev/null; }
id_of() { store log -1 --format='%(trailers:key=State-Id,valueonly)' "$1"; }

# Whoever undoes several steps means to lose the last one. Without git, nothing is known.
[ "$(id_of HEAD~)" = "$STATEVCS_STATE" ] || exit 0

# By pending.data alone, since the first report may have created completed.data after the step.
files=$(store ls-tree -r --name-only HEAD | grep -E '(^|/)pending\.data$' | sed 'p; s/pending\.data$/completed.data/')
[ -n "$files" ] || exit 0
stored() { store cat-file blob "HEAD:$1"; }
on_disk() { cat "$STATEVCS_DIR/$1" 2>/dev/null; }
tasks() { printf '%s\n' "$files" | while IFS= read -r file; do "$1" "$file"; done | sort | cksum; }

[ "$(tasks stored)" = "$(tasks on_disk)" ] && exit 0
step=$(id_of HEAD)
echo "tasks were changed or lost since @$step, which made no step." \
    "To take back only that: statevcs restore @$step. To take back @$step too: statevcs restore @$STATEVCS_STATE" >&2
exit 1
