"""The git repository that holds the states. The only package that imports pygit2."""
