"""Making sense of states: undo and redo rules, names, descriptions, diffs and merges."""
